"""Train on each example plant as if it were a real machine, then test on its own simulator.

    python -m benchmarks.plants [PLANT ...] [--seeds 0 1 2] [--methods twin_rrl sac] [--set JSON]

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

from benchmarks.state import own_step_log
from saferl_core.api import load_agent, read_transitions, run
from saferl_core.common.step_counter import StepCounter
from saferl_core.config.reading import parse, read_yaml, with_values
from saferl_core.config.resolve import resolve
from saferl_core.evaluation.lineup import lineup
from saferl_core.evaluation.trials import Bench
from saferl_core.rollout.factory import describe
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
    return Bench(task, params.env, params.evaluate, seed, 0, StepCounter())


def on_its_simulator(plant, seed, agent, episodes=300):
    """The figures that docs/machines.md gets through the pipeline, for the agents that matter.
    The shifts take long, so only seed 0 meets them."""
    shifts = SHIFTS | (MASSES if "quadrotor" in plant["env"]["id"] else {}) if seed == 0 else {}
    bench, figures = simulator(plant, seed, {"evaluate.shifts": shifts}), {}
    for entrant in lineup(bench, {"online": agent}, agent.with_task_policy(None)):
        place, count = entrant.bench, episodes if entrant.name in ("online", "stress") else 50
        if entrant.name not in ("online_unshielded", "recovery"):
            with place.envs(min(count, entrant.at_once)) as envs, prepared(seed):
                played = place.play(envs, entrant.driver(envs, 0), count)
            figures[entrant.name] = place.summarise(played)
    return figures


def digest(tested):
    online = tested["online"]

    def per_step(figures):
        return figures["return"] / figures["length"]

    return {
        "controller": round(tested["controller"]["return"], 1),
        "return": round(online["return"], 1),
        "violations": online["violating_episodes"],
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
    began, plant = time.process_time(), with_values(plant, changes)
    with own_step_log(folder):
        trained = run(with_values(plant, QUIET | {"seed": seed}), folder)
    spent = {"seconds": round(time.process_time() - began), "total": trained["total"]}
    agent = load_agent(folder / "data/train_online/agent.safetensors", unfit=True)
    env = {key: value for key, value in plant["env"].items() if not key.startswith("simulator")}
    tested = on_its_simulator({"env": env}, seed, agent)
    rewards = read_transitions(folder / "data/train_online/replay.parquet").reward
    worst = {n: np.convolve(rewards, np.full(n, 1 / n), "valid").min() for n in (1000, 2000)}
    usual = tested["controller"]["return"] / tested["controller"]["length"]
    shares = {f"worst_{steps}_steps": round(rate / usual, 2) for steps, rate in worst.items()}
    twin = {name: trained["twin"].get(name) for name in ("backup", "tolerance", "overruled_for")}
    return spent | shares | twin | digest(tested)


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


def command_line(description, plants, folder):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("plants", nargs="*", default=plants)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", type=json.loads, default={}, help="dotted params, as JSON")
    parser.add_argument("--out", type=Path, default=Path(".saferl", folder))
    return parser


def main():
    parser = command_line(__doc__, PLANTS, "plants")
    parser.add_argument("--methods", nargs="+", default=["twin_rrl"])
    asked = parser.parse_args()
    for name in asked.plants:
        plant = read_yaml(Path(f"tasks/{name}.yaml"))
        for method in asked.methods:
            for seed in asked.seeds:
                folder = asked.out / f"{name}-{method}-{seed}"
                if method == "twin_rrl":
                    figures = on_the_machine(plant, seed, folder, asked.set)
                else:
                    figures = baseline(plant, seed, folder, method, asked.set)
                print(f"RESULT {name} {method} seed {seed}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
