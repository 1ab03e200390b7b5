"""Train on machines that others wrote, as a new user would, and test on their own simulators.

    python -m benchmarks.outside [PLANT ...] [--seeds 0 1 2] [--set JSON]

Nothing is set for a plant but its description, and the keys that saferl names.
"""

import copy
import json
import os
import re
import time
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import crane, moving_plants, outside_plants
from benchmarks.plants import QUIET, command_line, on_the_machine
from benchmarks.state import own_step_log
from saferl_core.api import SaferlError, load_agent, run
from saferl_core.config.reading import with_values
from saferl_core.datasets.past import first_inputs

ENVS = outside_plants.ENVS | moving_plants.ENVS | {"crane": crane.ENV}
TUNED = moving_plants.TUNED | {"crane": (crane.Crane, crane.hurry)}


def named_in(message):
    keys = {}
    if found := re.search(r"Set env.window to (\d+)", message):
        keys["env.window"] = int(found[1])
    if found := re.search(r"env.exogenous to \[(.*?)\]", message):
        keys["env.exogenous"] = found[1].split(", ")
    return keys


def as_a_new_user(name, seed, folder, changes):
    """It sets what the first fit names, and then trains."""
    plant, changes = {"env": ENVS[name]}, QUIET | {"runtime.max_violations": 2} | changes
    idle = {"seed": seed, "online.steps": 0, "iql.updates": 0, "evaluate.episodes": 0}
    idle["env.simulator"] = None  # with one, an agent would be trained
    named, counter = {}, folder.resolve() / "violations.txt"
    began = time.process_time()
    try:
        with own_step_log(folder), patch.dict(os.environ, MACHINE_COUNTER=str(counter)):
            while True:
                twin = run(with_values(plant, changes | named | idle), folder)["twin"]
                more = named_in(" ".join(twin["hints"] + twin["doubts"]))
                if more.items() <= named.items():
                    break
                named |= more
            first_fits = round(time.process_time() - began)
            found = on_the_machine(plant, seed, folder, changes | named)
    except SaferlError as error:
        return named | {"stopped": str(error)}
    found["seconds"] += first_fits
    if name in TUNED:
        found["by_its_own_count"] = len(counter.read_text().splitlines()) if counter.exists() else 0
        trained = folder / "data/train_online"
        agents = {"at_three_quarters": "checkpoints/snapshot_3", "on_seeds_0_to_19": "agent"}
        for label, file in agents.items():
            path = trained / f"{file}.safetensors"
            found[label] = twenty_episodes(name, partial(driver_of, load_agent(path, unfit=True)))
        found["tuned"] = twenty_episodes(name, lambda: copy.copy(TUNED[name][1]))
    return named | found


def driver_of(agent):
    layout, inputs = agent.layout, None

    def drive(obs):
        nonlocal inputs
        if inputs is None:
            inputs = first_inputs(layout, agent.task.actions, obs[None])
        else:
            inputs = np.hstack(layout.after(inputs, drive.action[None], obs[None]))
        with torch.no_grad():
            drive.action = agent.forward(agent.tensor(inputs))[0][0].numpy()
        return drive.action

    return drive


def twenty_episodes(name, start):
    """Mean return and action change on the plant's own seeds 0 to 19. `start` gives a driver."""
    env = ENVS[name]
    plant, returns, changes = TUNED[name][0](), [], []
    for seed in range(20):
        (obs, _), drive, actions = plant.reset(seed=seed), start(), []
        for _ in range(env["max_episode_steps"]):
            actions.append(drive(obs))
            obs, reward, *_ = plant.step(actions[-1])
            returns.append(reward / 20)
        changes.append(np.abs(np.diff(actions, axis=0)).mean(0))
    width = plant.action_space.high - plant.action_space.low
    return round(sum(returns), 1), round(float(np.mean(changes / width)), 4)


if __name__ == "__main__":
    asked = command_line(__doc__, list(ENVS), "outside").parse_args()
    for name in asked.plants:
        for seed in asked.seeds:
            found = as_a_new_user(name, seed, asked.out / f"{name}-{seed}", asked.set)
            print("RESULT", json.dumps({"plant": name, "seed": seed} | found), flush=True)
