"""docs/walkthrough.md as a script. Run it in a folder that holds tasks/quadrotor.py.

python walkthrough.py flights    # writes flights.csv, in place of your own logger
python walkthrough.py shield     # from flights.csv to shield.onnx
python walkthrough.py agent      # from the controller to a certified policy.onnx
"""

import csv
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from saferl_core.api import run

NAMES, ACTIONS = ["x", "z", "tilt", "vx", "vz", "spin"], ["left", "right"]
MACHINE = {
    "names": NAMES,
    "action_names": ACTIONS,
    "limits": {
        "wall": {"entry": "x", "low": -1.5, "high": 1.5},
        "height": {"entry": "z", "low": 0.25, "high": 2.5},
        "tilt": {"entry": "tilt", "low": -0.5, "high": 0.5},
    },
    "max_episode_steps": 200,
    "safe_action": [2.3, 2.3],
    "real": True,
}
LOGS = {
    "env": MACHINE | {"id": "logs", "action_bounds": [[1, 4], [1, 4]]},
    "sample": {"files": "logs.parquet"},
}
CERTIFYING = {
    "env": MACHINE | {"id": "quadrotor:Quadrotor", "controller": "quadrotor:hover"},
    "evaluate": {"episodes": 300, "max_risk": 0.01},
}


def saferl(*arguments, folder="."):
    subprocess.run([Path(sys.executable).with_name("saferl"), *arguments], cwd=folder, check=True)


def flights():
    task, rng = runpy.run_path("tasks/quadrotor.py"), np.random.default_rng(0)
    quadrotor = task["Quadrotor"]()
    with Path("flights.csv").open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["flight", *NAMES, *ACTIONS])
        for flight in range(20):
            obs, _ = quadrotor.reset(seed=flight)
            for dither in rng.uniform(-0.15, 0.15, (67, 2)).repeat(3, axis=0):
                thrust = np.clip(task["hover"](obs) + dither, 1, 4)
                log.writerow([flight, *obs, *thrust])
                obs = quadrotor.step(thrust)[0]


def shield():
    columns = ["--obs", ",".join(NAMES), "--action", ",".join(ACTIONS), "--episode", "flight"]
    saferl("import", "flights.csv", *columns, "--out", "logs.parquet")
    run(LOGS, "from_logs")
    saferl("export", "--shield", "--out", "../shield.onnx", folder="from_logs")


def agent():
    run(CERTIFYING, "on_the_machine")
    saferl("export", "--out", "../policy.onnx", folder="on_the_machine")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (flights, shield, agent)}
    if not sys.argv[1:] or set(sys.argv[1:]) - set(steps):
        sys.exit(__doc__)
    for name in sys.argv[1:]:
        steps[name]()
