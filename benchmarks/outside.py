"""Train on machines that others wrote, as a new user would, and test on their own simulators.

    python -m benchmarks.outside [PLANT ...] [--seeds 0 1 2] [--set JSON]

Nothing is set for a plant but its description, and the window that saferl names.
"""

import json
import re

from benchmarks.outside_plants import ENVS
from benchmarks.plants import command_line, on_the_machine
from saferl_core.api import SaferlError


def as_a_new_user(name, seed, folder, changes):
    plant, changes = {"env": ENVS[name]}, {"runtime.max_violations": 2} | changes
    try:
        return on_the_machine(plant, seed, folder, changes)
    except SaferlError as error:
        if not (named := re.search(r"Set env.window to (\d+)", str(error))):
            return {"stopped": str(error)}
    window = {"env.window": int(named[1])}
    return window | as_a_new_user(name, seed, folder, changes | window)


if __name__ == "__main__":
    asked = command_line(__doc__, list(ENVS), "outside").parse_args()
    for name in asked.plants:
        for seed in asked.seeds:
            found = as_a_new_user(name, seed, asked.out / f"{name}-{seed}", asked.set)
            print(json.dumps({"plant": name, "seed": seed} | found), flush=True)
