"""Train on each example plant as if it were a real machine, then test on its own simulator.

    python -m benchmarks.plants [PLANT ...] [--seeds 0 1 2] [--methods twin_rrl sac dea_rrl]

Started again, it skips what is finished. The baselines learn from crashes, so they run without
env.real. SAC's crash-free return is that of its final agent, or else of its last training episodes.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from saferl_core.api import load_agent, run
from saferl_core.common.tally import Tally
from saferl_core.config.reading import parse, read_yaml, with_values
from saferl_core.config.resolve import resolve
from saferl_core.envs.factory import describe
from saferl_core.evaluation.certificate import certify
from saferl_core.evaluation.lineup import lineup
from saferl_core.evaluation.trials import Bench
from saferl_core.runtime.process import prepared

PLANTS = sorted(path.stem for path in Path("tasks").glob("*.yaml"))
QUIET = {"runtime.tracking": False, "evaluate.video_episodes": 0}
SIMULATED = QUIET | {"env.real": False, "iql.updates": 0}
SHIFTS = {
    "weak": {"gain": 0.85},
    "strong": {"gain": 1.15},
    "late": {"delay": 1},
    "long": {"episode_steps": 1200},
}
MASSES = {"heavy": {"kwargs": {"mass": 0.575}}, "light": {"kwargs": {"mass": 0.425}}}


def simulator(plant, seed, asked=None):
    written = parse(with_values(plant, SIMULATED | {"method": "twin_rrl"} | (asked or {})))
    params = resolve(written, task := describe(written.env))
    return Bench(task, params.env, params.evaluate, seed, 0, Tally())


def on_its_simulator(plant, seed, agent, episodes=1000, others=300):
    """The figures that docs/machines.md gets through the pipeline, for the agents that matter."""
    shifts = SHIFTS | (MASSES if "quadrotor" in plant["env"]["id"] else {})
    asked = {"max_risk": 0.01, "stress_episodes": others, "shifts": shifts}
    bench, figures = simulator(plant, seed, {f"evaluate.{k}": v for k, v in asked.items()}), {}
    for name, actor, place, _, at_once in lineup(bench, {"online": agent}, agent.with_pilot(None)):
        count = {"online": episodes, "controller": 100}.get(name, others)
        if name not in ("online_unshielded", "recovery"):
            with place.envs(at_once) as envs, prepared(seed):
                figures[name] = place.summarise(place.play(envs, actor, count))
    return figures, certify({"online": agent}, figures, bench.task, bench.settings)["online"]


def digest(tested, certificate):
    online = tested["online"]

    def per_step(figures):
        return figures["return"] / figures["length"]

    return {
        "controller": round(tested["controller"]["return"], 1),
        "return": round(online["return"], 1),
        "violations": online["violating_episodes"],
        "certified": certificate["passed"],
        "stress_violations": tested["stress"]["violating_episodes"],
        "under_shield": round(online["intervention_rate"], 4),
        "action_change": round(online["action_change"], 4),
        "shifts": {  # violations, and the share of its return per step that it keeps
            name[7:]: [
                figures["violating_episodes"],
                round(per_step(figures) / per_step(online), 2),
            ]
            for name, figures in tested.items()
            if name.startswith("shifts.")
        },
    }


def on_the_machine(plant, seed, folder, changes):
    began = time.perf_counter()
    trained = run(with_values(plant, QUIET | {"seed": seed} | changes), folder)
    spent = {"seconds": round(time.perf_counter() - began), "total": trained["total"]}
    agent = load_agent(folder / "data/train_online/agent.safetensors")
    return spent | digest(*on_its_simulator(plant, seed, agent))


def baseline(plant, seed, folder, method, changes):
    asked = {"method": method, "seed": seed, "evaluate.episodes": 1000, "evaluate.max_risk": 0.01}
    metrics = run(with_values(plant, SIMULATED | asked | changes), folder)
    with (folder / "data/evaluate/episodes.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["agent"] == "online"]
    safe = [float(row["return"]) for row in rows if row["violations"] == "0"]
    if not safe:
        episodes = pq.read_table(folder / "data/train_online/episodes.parquet").to_pylist()
        safe = [e["return"] for e in episodes if not e["violations"]][-20:]
    return {
        "total": metrics["total"],
        "return": metrics["online"]["return"],
        "crash_free_return": float(np.mean(safe)) if safe else None,
        "violation_rate": metrics["online"]["violation_rate"],
        "certified": metrics["certificate"]["online"]["passed"],
        "stress_rate": metrics.get("stress", {}).get("violation_rate"),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("plants", nargs="*", default=PLANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", default=["twin_rrl"])
    parser.add_argument("--set", type=json.loads, default={}, help="dotted params, as JSON")
    asked = parser.parse_args()
    for name in asked.plants:
        plant = read_yaml(Path(f"tasks/{name}.yaml"))
        for method in asked.methods:
            for seed in asked.seeds:
                folder = Path(f".saferl/plants/{name}-{method}-{seed}")
                if method == "twin_rrl":
                    figures = on_the_machine(plant, seed, folder, asked.set)
                else:
                    figures = baseline(plant, seed, folder, method, asked.set)
                print(f"RESULT {name} {method} seed {seed}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
