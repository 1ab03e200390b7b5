"""Seeded mixes of faults, signals, kills, edits and reruns, on a machine with its own record.

python -m benchmarks.faults [--scenarios 300] [--first 0]
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from ruamel.yaml import YAML

from benchmarks.mock_machine import SIGNALS
from benchmarks.state import own_step_log
from saferl_core.api import SaferlError, run
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import read_yaml, settings_of, with_values
from saferl_core.evaluation.evaluate import Evaluation
from saferl_core.hardware.locks import DRIVER_LOCK, locked
from saferl_core.hardware.log_file import count_files
from saferl_core.hardware.step_log import StepLog
from saferl_core.project.scaffold import init_project

FAULTS = (
    *("crash", "crash and raise", "crash and nan", "crash and sigkill", "raise", "nan", "freeze"),
    *("hang", "deaf hang", "crash and driver sigkill", *SIGNALS),
)
TRAITS = ("lock", "slow stop", "shaky stop", "coarse")
UNDER_DVC = 25  # one scenario in so many begins under the real DVC, and kills that
ALLOWED = 0.5  # seconds for which an action may be held
LOOKING = 0.1  # the watchdog's own lateness, on a busy computer
REOPENING = 0.6  # for a driver that cannot be interrupted: its grace, and opening another
# Everything is tiny, as only the bookkeeping is on trial: 135, 60 and 120 steps in three stages.
PARAMS = {
    "env.id": "rig:Cart",
    "env.controller": "rig:park",
    "env.names": ["place", "speed"],
    "env.action_names": ["push"],
    "env.limits": {"wall": {"entry": "place", "high": 1}},
    "env.max_episode_steps": 15,
    "env.step_seconds": ALLOWED,
    "critic.width": 16,
    "critic.twin.horizon": 3,
    "critic.twin.refits": [],
    "critic.twin.settles_at": 0,
    "critic.twin.dynamics_updates": 5,
    "critic.twin.recovery_updates": 2,
    "critic.twin.imagined_rows": 256,
    "critic.twin.when_poor": "continue",
    "pretrain.updates": 5,
    "apg.width": 16,
    "online.steps": 60,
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


def record():
    """The machine's own, as times and events."""
    rows = [line.split(" ", 1) for line in Path("record").read_text().splitlines()]
    return [(float(moment), event) for moment, event in rows]


def step_log():
    return StepLog(here := Workspace.at(Path()), settings_of(here).env)


def attempt(params):
    """In a process of its own, which the machine may kill. True, if the run finished."""

    def child():
        for descriptor in (1, 2):
            os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
        try:
            run(with_values({}, params), ".")
        except SaferlError as error:
            with Path("record").open("a") as file:  # beside what really happened
                file.write("0 said stopped\n" * ("machine was stopped" in str(error)))
            os.write(2, f"{error}\n".encode())
            os._exit(3)
        os._exit(0)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode not in (0, 3, -9):
        raise RuntimeError(Path("log").read_text()[-3000:])
    wait_for_the_driver()
    return process.exitcode == 0


def attempt_under_dvc(params):
    """The stage outlives DVC, and holds the pipe until it has ended too."""
    YAML().dump(with_values(read_yaml(path := Path("params.yaml")), params), path)
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["dvc", "repro"], capture_output=True, env=os.environ | variables)
    return (done.stdout + done.stderr).decode()


def wait_for_the_driver():
    """It outlives a learner that was killed."""
    while True:
        with suppress(SaferlError), locked(step_log().folders, DRIVER_LOCK):
            return


def longest_holds(events):
    """Of an action, until the next or until stop() begins: with a driver that could be interrupted,
    and with one that had to be replaced."""
    holds, since, replaced = [0.0, 0.0], None, False
    for moment, event in events:
        replaced = replaced or (event == "open" and since is not None)
        if since and (event.startswith("step") or event in ("stopping", "reset")):
            holds[replaced], since, replaced = max(holds[replaced], moment - since), None, False
        since = moment if event.startswith("step") else since
    return [np.inf, np.inf] if since else holds


def edit(params, rng):
    """One of the things that a user does between two runs."""
    choice = rng.integers(8)
    if choice == 0:
        Path("tasks/rig.py").write_text(Path("tasks/rig.py").read_text() + "# checked\n")
    keys = {1: "online.steps", 2: "evaluate.episodes", 3: "evaluate.stress_episodes", 4: "seed"}
    return params | ({keys[choice]: params.get(keys[choice], 0) + 1} if choice in keys else {})


def broken_promises(timed, metrics):
    """Of our step log, our words and the last run's certificate, against the machine's own
    record."""
    ours, events, holds = (
        count_files(step_log().files()),
        [e for _, e in timed],
        longest_holds(timed),
    )
    steps = [event for event in events if event.startswith("step")]
    crashes, faults = sum("crash" in step for step in steps), sum("fault" in e for e in events)
    trained = max(at for at, step in enumerate(steps) if "trained" in step)
    stopped, after_stop, false_words = True, 0, 0
    for event in events:
        stopped = (stopped or event == "stop") and event != "reset"
        after_stop += stopped and event.startswith("step")
        false_words += event == "said stopped" and not stopped
    promises = {
        "no action is held past the allowed time": holds[0] <= ALLOWED + LOOKING,
        "nor long past it, by a deaf driver": holds[1] <= ALLOWED + REOPENING,
        "stopped is said only when it is so": not false_words,
        "violations and lost steps cover the machine's": ours.faults >= crashes,
        "a fault loses at most one step": ours.lost_steps <= faults,
        "every step is in the step log": len(steps) <= ours.steps == metrics["machine"]["steps"],
        "no action follows stop() before a reset": not after_stop,
        "the certificate has every evaluation crash": metrics["certificate"]["online"]["violations"]
        >= sum("agent crash" in step for step in steps[trained:]),
    }
    return [promise for promise, kept in promises.items() if not kept]


def scenario(seed, folder):
    """Returns the promises that it broke, the faults that it met, and its longest holds."""
    rng, params, under_dvc = np.random.default_rng(seed), dict(PARAMS), seed % UNDER_DVC == 9
    plan = {str(rng.integers(1, 300)): str(rng.choice(FAULTS)) for _ in range(rng.integers(1, 4))}
    if under_dvc:
        init_project(folder, install=False)
        plan = {str(rng.integers(1, 120)): f"dvc {rng.choice(['sigkill', 'sigterm'])}"}
    make_project(folder)
    plan["traits"] = [trait for trait in TRAITS if rng.random() < 0.3]
    (folder / "faults.json").write_text(json.dumps(plan))
    with chdir(folder), own_step_log(folder):
        if under_dvc:
            attempt_under_dvc(params)
            if not record()[-4][1].startswith(("fault", "stopping")):
                return ["it drove on without DVC"], [], [0, 0]
        for _ in range(12):
            if attempt(params):
                metrics = json.loads(Path("data/evaluate/metrics.json").read_text())
                met = [event for _, event in record() if "fault" in event]
                return broken_promises(record(), metrics), met, longest_holds(record())
            params = edit(params, rng)
        return [f"it never finished: {Path('log').read_text()[-300:]}"], [], [0, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    asked, failed, met, longest = parser.parse_args(), 0, 0, np.zeros(2)
    without_plots().start()
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        own_step_log(folder),
    ):
        make_project(Path())
        run(with_values({}, PARAMS), ".")  # so that each fork finds warm caches
    for seed in range(asked.first, asked.first + asked.scenarios):
        with TemporaryDirectory() as folder:
            broken, faults, holds = scenario(seed, Path(folder))
        failed, met, longest = failed + bool(broken), met + len(faults), np.maximum(longest, holds)
        print(f"scenario {seed}: {', '.join(faults)}: {'; '.join(broken) or 'kept'}", flush=True)
    print(f"{failed} of {asked.scenarios} scenarios broke a promise, in {met} faults.")
    print(f"An action was held for {longest[0]:.2f} s at most; {longest[1]:.2f} s if deaf.")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
