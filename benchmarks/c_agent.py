"""The car's agent as C, on 300 roads that it has not seen. It needs gcc.

python -m benchmarks.c_agent AGENT.safetensors
"""

import ctypes
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.c_shield import STRICT, output
from benchmarks.moving_plants import ENVS, Car
from saferl_core.api import load_agent
from saferl_core.datasets.past import first_inputs
from saferl_core.deployment.c_export import export_c

ROADS = range(1000, 1300)


def drive(library, car, road):
    """Its readings and actions, its return, and whether it kept its limits."""
    state, (obs, _) = ctypes.create_string_buffer(1024), car.reset(seed=road)
    library.saferl_reset(state)
    readings, actions, earned = [], [], 0.0
    while len(actions) < ENVS["car"]["max_episode_steps"] and car.is_whole():
        readings.append(np.float32(obs))
        actions.append(np.zeros(2, np.float32))
        given, taken = (rows[-1].ctypes.data_as(ctypes.c_void_p) for rows in (readings, actions))
        if library.saferl_step(state, given, None, taken) < 0:
            raise SystemExit(f"On road {road}, C took the reading {obs} for a fault.")
        obs, reward, *_ = car.step(actions[-1])
        earned += reward
    return np.array(readings), np.array(actions), earned, car.is_whole()


def main():
    agent, car = load_agent(sys.argv[1], unfit=True), Car()
    with TemporaryDirectory() as scratch:
        export_c(agent, folder := Path(scratch), {}, None)
        output("gcc", *STRICT, "-shared", "-fPIC", "saferl.c", "-lm", "-o", "car.so", cwd=folder)
        library = ctypes.CDLL(folder / "car.so")
        driven = [drive(library, car, road) for road in ROADS]
    worst, width = 0.0, car.action_space.high - car.action_space.low
    for readings, actions, _, _ in driven:
        layout, rows = agent.layout, [first_inputs(agent.layout, agent.task.actions, readings[:1])]
        for action, reading in zip(actions[:-1, None], readings[1:, None], strict=True):
            rows.append(np.hstack(layout.after(rows[-1], action, reading)))
        inputs = np.vstack(rows)
        history = inputs[:, layout.actions].reshape(len(rows), layout.history, layout.action_size)
        earlier = inputs[:, layout.readings].reshape(len(rows), layout.window, layout.obs_size)
        python = agent.predict(readings, history, earlier if layout.window else None)
        clear = np.abs(python.risk - agent.shield.threshold) > 1e-5  # or rounding decides
        worst = max(worst, (np.abs(python.action - actions)[clear] / width).max())
    _, _, returns, whole = zip(*driven, strict=True)
    print(
        f"{whole.count(False)} of {len(ROADS)} roads with a violation, a return of "
        f"{np.mean(returns):.1f}, and at most {worst:.1e} of the range from Python"
    )


if __name__ == "__main__":
    main()
