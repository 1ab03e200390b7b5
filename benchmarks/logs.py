"""A shield from 20 crash-free logged episodes of each plant, tested on the plant's own simulator.

    python -m benchmarks.logs [PLANT ...] [--seeds 0 1 2]

The logs are a CSV file of the controller's episodes, with a dither of 0.1 half-ranges.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.plants import PLANTS, QUIET, simulator
from saferl_core.api import load_agent, run
from saferl_core.config.reading import read_yaml, with_values
from saferl_core.datasets.transitions import Transitions
from saferl_core.rollout.actors import RandomActor, shielded
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.seeds import Purpose

FLIGHTS, DITHER, EPISODES = 20, 0.1, 300
# Added to what the controller reads, which moves its set point beyond a limit.
MISREADINGS = {
    "cart_pole": [-1.3, 0, 0, 0],
    "fan": [0, 0, 2000],
    "quadrotor": [-2, 0, 0, 0, 0, 0],
    "reactor": [0, -35],
    "tanks": [0, 0, 60],
}


def record(bench, path):
    task, controller, rows = bench.task, Controller(bench.task, bench.env), []
    random = RandomActor(task.actions, 1, 3, np.random.default_rng(bench.seed))

    def dithered(view):
        decision = controller(view)
        dither = DITHER * (random(view).action - task.actions.middle)
        return decision.overridden(decision.action + dither)

    with bench.envs(1) as envs:
        bench.play(envs, dithered, FLIGHTS, Purpose.SAMPLING, rows.append)
    steps = Transitions.concatenate(rows)
    assert not steps.violated.any()
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["flight", *task.names, *task.action_names])
        writer.writerows(np.column_stack([steps.episode, steps.obs, steps.action]).tolist())


def learn(bench, folder, changes):
    task, logs = bench.task, folder / "logs.parquet"
    columns = ["--obs", ",".join(task.names), "--action", ",".join(task.action_names)]
    saferl = Path(sys.executable).with_name("saferl")
    flights = [folder / "flights.csv", "--episode", "flight"]
    subprocess.run([saferl, "import", *flights, *columns, "--out", logs], check=True)
    env = {"id": "logs", "real": True, "limits": bench.env.limits}
    env["action_names"] = list(task.action_names)
    env["action_bounds"] = np.transpose([task.actions.low, task.actions.high]).tolist()
    values = QUIET | {"seed": bench.seed, "sample.files": str(logs)} | changes
    return run(with_values({"env": env}, values), folder)


def test(bench, shield, misreading):
    def one_by_one(offset):
        controller = Controller(bench.task, bench.env)

        def actor(view):  # these controllers have no memory, so one serves many episodes
            decisions = [controller(replace(view, obs=obs[None] + offset)) for obs in view.obs]
            return replace(decisions[0], action=np.concatenate([d.action for d in decisions]))

        return actor

    drivers = {
        "stress": lambda: bench.stress_driver(EPISODES),
        "wrong_set_point": lambda: one_by_one(misreading),
    }
    with bench.envs(EPISODES) as envs:

        def figures(actor, count=EPISODES):
            return bench.summarise(bench.play(envs, actor, count))

        found = {  # episodes with a violation: without the shield, and with it
            name: [figures(a)["violating_episodes"] for a in (make(), shielded(make(), shield))]
            for name, make in drivers.items()
        }
        healthy = figures(shielded(one_by_one(0), shield), 100)
    return found | {"healthy": [healthy["violating_episodes"], healthy["intervention_rate"]]}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("plants", nargs="*", default=PLANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", type=json.loads, default={}, help="dotted params, as JSON")
    asked = parser.parse_args()
    for name in asked.plants:
        for seed in asked.seeds:
            bench = simulator(read_yaml(Path(f"tasks/{name}.yaml")), seed)
            (folder := Path(f".saferl/logs/{name}-{seed}")).mkdir(parents=True, exist_ok=True)
            record(bench, folder / "flights.csv")
            began = time.perf_counter()
            metrics = learn(bench, folder, asked.set)
            found = {"seconds": round(time.perf_counter() - began)}
            found["held_out_alarms"] = metrics["logs"]["intervention_rate"]
            found["doubts"] = metrics["twin"]["doubts"]
            shield = load_agent(folder / "data/train_online/shield.safetensors", unfit=True)
            found |= test(bench, shield, MISREADINGS[name])
            print(f"RESULT {name} logs seed {seed}: {json.dumps(found)}", flush=True)


if __name__ == "__main__":
    main()
