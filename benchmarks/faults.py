"""Seeded mixes of faults, signals, kills, edits and reruns, on a machine with its own books.

python -m benchmarks.faults [--scenarios 200] [--first 0]
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from saferl_core.api import SaferlError, run
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.envs.machine.books import Books, count_pages
from saferl_core.evaluation.evaluate import Evaluation

FAULTS = (
    *("crash", "crash and raise", "crash and nan", "crash and kill", "raise", "nan", "freeze"),
    *("hang", "sigint", "sigterm", "sighup", "kill"),
)
# Everything is tiny, as only the bookkeeping is on trial: 135, 60 and 120 steps in three stages.
PARAMS = {
    "env.id": "rig:Cart",
    "env.controller": "rig:park",
    "env.names": ["place", "speed"],
    "env.action_names": ["push"],
    "env.limits": {"wall": {"entry": "place", "high": 1}},
    "env.max_episode_steps": 15,
    "env.step_seconds": 0.5,
    "critic.width": 16,
    "critic.twin.horizon": 3,
    "critic.twin.refits": [],
    "critic.twin.settles_at": 0,
    "critic.twin.dynamics_updates": 5,
    "critic.twin.recovery_updates": 2,
    "critic.twin.imagined_rows": 256,
    "critic.twin.when_poor": "continue",
    "pretrain.updates": 5,
    "sac.width": 16,
    "sac.update_ratio": 0.05,
    "online.steps": 60,
    "online.imagined_share": 0.0,
    "online.snapshots": 0,
    "iql.updates": 0,
    "evaluate.episodes": 4,
    "evaluate.stress_episodes": 0,
    "evaluate.max_risk": 0.6,
    "runtime.tracking": False,
    "runtime.max_violations": 1000,
}


def without_plots():
    """They would take half of each run."""
    return patch.object(Evaluation, "_figures", lambda *_: {})


def make_project(folder):
    (folder / "tasks").mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("mock_machine.py"), folder / "tasks/rig.py")


def attempt(params):
    """In a process of its own, which the machine may kill. True, if the run finished."""

    def child():
        with Path("log").open("a") as log, redirect_stdout(log), redirect_stderr(log):
            with suppress(SaferlError, RuntimeError):
                run(with_values({}, params), ".")
                os._exit(0)
            os._exit(3)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode not in (0, 3, -9):
        raise RuntimeError(Path("log").read_text()[-3000:])
    return process.exitcode == 0


def edit(params, rng):
    """One of the things that a user does between two runs."""
    choice = rng.integers(8)
    if choice == 0:
        Path("tasks/rig.py").write_text(Path("tasks/rig.py").read_text() + "# checked\n")
    keys = {1: "online.steps", 2: "evaluate.episodes", 3: "evaluate.stress_episodes", 4: "seed"}
    return params | ({keys[choice]: params.get(keys[choice], 0) + 1} if choice in keys else {})


def broken_promises(events, metrics):
    """Of our books and the last run's certificate, against the machine's own events."""
    ours = count_pages(Books(Workspace.at(Path()), None).pages())
    steps = [event for event in events if event.startswith("step")]
    crashes, faults = sum("crash" in step for step in steps), sum("fault" in e for e in events)
    trained = max(at for at, step in enumerate(steps) if "trained" in step)
    stopped, after_stop = False, 0
    for event in events:
        stopped = (stopped or event == "stop") and event != "reset"
        after_stop += stopped and event.startswith("step")
    promises = {
        "violations and lost steps cover the machine's": ours.faults >= crashes,
        "violations alone are never more": ours.violations <= crashes,
        "a fault loses at most one step": ours.lost_steps <= faults,
        "every step is in the books": ours.steps == len(steps) == metrics["machine"]["steps"],
        "no action follows stop() before a reset": not after_stop,
        "the certificate has every evaluation crash": metrics["certificate"]["online"]["violations"]
        >= sum("agent crash" in step for step in steps[trained:]),
    }
    return [promise for promise, kept in promises.items() if not kept]


def scenario(seed, folder):
    """Returns the promises that it broke, and the faults that it met."""
    rng, params = np.random.default_rng(seed), dict(PARAMS)
    make_project(folder)
    faults = {str(rng.integers(1, 300)): str(rng.choice(FAULTS)) for _ in range(rng.integers(1, 4))}
    (folder / "faults.json").write_text(json.dumps(faults))
    with chdir(folder):
        for _ in range(12):
            if attempt(params):
                events = Path("books").read_text().splitlines()
                metrics = json.loads(Path("data/evaluate/metrics.json").read_text())
                return broken_promises(events, metrics), [e for e in events if "fault" in e]
            params = edit(params, rng)
        return [f"it never finished: {Path('log').read_text()[-300:]}"], []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    asked, failed, met = parser.parse_args(), 0, 0
    without_plots().start()
    with TemporaryDirectory() as folder, chdir(folder):  # so that each fork finds warm caches
        make_project(Path())
        run(with_values({}, PARAMS), ".")
    for seed in range(asked.first, asked.first + asked.scenarios):
        with TemporaryDirectory() as folder:
            broken, faults = scenario(seed, Path(folder))
        failed, met = failed + bool(broken), met + len(faults)
        print(f"scenario {seed}: {', '.join(faults)}: {'; '.join(broken) or 'kept'}", flush=True)
    print(f"{failed} of {asked.scenarios} scenarios broke a promise, in {met} faults.")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
