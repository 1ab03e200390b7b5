"""A sweep's worker. On Linux it loads and compiles once, and forks for each step, so that no trial
waits for torch and none inherits anything from another. Forking is unsafe on macOS."""

import atexit
import gc
import importlib
import multiprocessing
import os
import runpy
import signal
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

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
    forks = sys.platform == "linux"
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    if forks:
        for module in ("saferl_core.jobs.running", *(stage.module for stage in PIPELINE)):
            importlib.import_module(module)
    while (order := sweep.recv()[0]) != STOP:
        if forks and order.step.is_compiled:
            compile_kernel()
        gc.freeze()  # or each fork would copy every page that a collection visits
        stage = context.Process(target=_run, args=(order, sweep))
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
    threading.Thread(target=_stop_with_the_worker, daemon=True).start()
    # A child of multiprocessing runs no exit handlers, and a task may close its simulator in one.
    atexit._clear()
    try:
        _run_the_stages_command(order.step.stage)
    finally:
        atexit._run_exitfuncs()


def _run_the_stages_command(stage: str) -> None:
    command = read_yaml(Path("dvc.yaml"))["stages"][stage]["cmd"]
    if command != f"python -m stages.{stage}":  # the user has put something around it
        os.execlp("sh", "sh", "-c", command if isinstance(command, str) else " && ".join(command))
    runpy.run_module(f"stages.{stage}", run_name="__main__")


def _stop_with_the_worker() -> None:
    worker = multiprocessing.parent_process()
    assert worker is not None
    worker.join()
    os.kill(os.getpid(), signal.SIGTERM)
