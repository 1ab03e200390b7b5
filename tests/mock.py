"""Driving the mock machine of the benchmarks, from the folder of the `in_a_rig` fixture."""

import json
from pathlib import Path

import numpy as np

from benchmarks import faults
from saferl_core.api import Decision, make_env, run
from saferl_core.config.reading import with_values
from saferl_core.datasets.transitions import Transitions
from saferl_core.hardware.log_file import count_files
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.seeds import Purpose
from tests.harness import settle

TRAINING, EVALUATION = 135, 195  # the machine's step at which each begins
STRICT = {"runtime.max_violations": 1}
ENV = {key[4:]: value for key, value in faults.PARAMS.items() if key.startswith("env.")}


def go(values=None, folder="."):
    return run(with_values({}, faults.PARAMS | (values or {})), folder)


def plan(*traits, **at):
    faults_at = {str(step): kind for kind, step in at.items()}
    Path("faults.json").write_text(json.dumps(faults_at | {"traits": traits}))


def events():
    return [event for _, event in faults.record()]


def steps():
    return sum(event.startswith("step") for event in events())


def ours():
    return count_files(faults.step_log().files())


def rig(**env):
    params, task = settle(faults.PARAMS | {f"env.{key}": value for key, value in env.items()})
    return make_envs(task, params.env, 1)


def as_gymnasium(**env):
    given = ENV | env
    return make_env(given.pop("id"), **given)


def drive(machine, steps, decide=lambda view: None):
    def idle(view):
        decide(view)
        return Decision(np.zeros((1, 1)))

    collector = Collector(machine, 0, Purpose.SAMPLING)
    return Transitions.concatenate([collector.step(idle) for _ in range(steps)])


def edit_the_task(old, new):
    path = Path("tasks/rig.py")
    path.write_text(path.read_text().replace(old, new) if old else path.read_text() + new)
