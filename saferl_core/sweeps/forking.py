"""A sweep's worker. It loads and compiles once, and forks for each step, so that no trial waits
for torch and none inherits anything from another."""

import gc
import importlib
import multiprocessing
import os
import runpy
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from saferl_core.config.reading import read_yaml
from saferl_core.envs.point.simulator import compile_kernel
from saferl_core.jobs.stages import PIPELINE
from saferl_core.sweeps.plan import Step

STOP = "stop"
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Order:
    step: Step
    project: Path
    variables: dict[str, str]
    log: Path


def serve_orders(sweep: Connection) -> None:
    """It answers each with the stage's exit status. A word from the sweep, or its end, stops it."""
    for module in ("saferl_core.jobs.running", *(stage.module for stage in PIPELINE)):
        importlib.import_module(module)
    while (order := sweep.recv()[0]) != STOP:
        if order.step.is_compiled:
            compile_kernel()
        gc.freeze()  # or each fork would copy every page that a collection visits
        stage = multiprocessing.get_context("fork").Process(target=_run, args=(order, sweep))
        stage.start()
        while stage.is_alive() and not sweep.poll(_POLL_SECONDS):
            pass
        stage.terminate()
        stage.join()
        sweep.send(stage.exitcode)


def _run(order: Order, sweep: Connection) -> None:
    sweep.close()
    os.chdir(order.project)
    os.environ.update(order.variables)
    sys.path[0] = str(order.project)
    np.random.seed()  # noqa: NPY002  # as in a new process, for a task that draws from it
    with order.log.open("wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    module = f"stages.{order.step.stage}"
    command = read_yaml(Path("dvc.yaml"))["stages"][order.step.stage]["cmd"]
    if command != f"python -m {module}":  # the user has put something around it
        os.execlp("sh", "sh", "-c", command if isinstance(command, str) else " && ".join(command))
    runpy.run_module(module, run_name="__main__")
