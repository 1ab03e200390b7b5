"""Environments in worker processes, which step while the learner updates.

Workers are plain subprocesses: they never import torch, and they end when their socket closes,
so even a killed stage leaves none behind.
"""

import ctypes.util
import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs.interface import RENDERING_CURE, CannotRender, Envs, Outcome
from saferl_core.envs.local import LocalEnvs, Opener
from saferl_core.envs.settings import EnvSettings


class _Worker:
    def __init__(self, variables: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            code = f"from {__name__} import serve; serve({theirs.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-c", code],
                pass_fds=[theirs.fileno()],
                env=variables,
                start_new_session=True,  # Ctrl-C is for the stage, which saves a checkpoint first
            )
        self._connection = Connection(ours.detach())

    def send(self, *message: Any) -> None:
        try:
            self._connection.send(message)
        except OSError as error:
            raise self._died() from error

    def receive(self) -> Any:
        try:
            reply = self._connection.recv()
        except (EOFError, OSError) as error:
            raise self._died() from error
        if isinstance(reply, SaferlError):
            raise reply
        return reply

    def close(self) -> None:
        self._connection.close()
        try:
            self._process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _died(self) -> SaferlError:
        return SaferlError(
            f"An environment's process died with status {self._process.wait()}. "
            "Set runtime.workers to 0 to run it in the stage's own process."
        )


class WorkerEnvs(Envs):
    def __init__(
        self,
        open_env: Opener,
        task: Task,
        settings: EnvSettings,
        count: int,
        info_keys: Sequence[str],
        render: bool,
        workers: int,
    ) -> None:
        self.task, self.count = task, count
        shares = np.array_split(np.arange(count), min(workers, count))
        self._starts = [int(share[0]) for share in shares]
        self._workers = [_Worker(_variables(render)) for _ in shares]
        self._busy = list(self._workers)
        try:
            for worker, share in zip(self._workers, shares, strict=True):
                worker.send(open_env, task, settings, len(share), info_keys, render)
            self._replies()
        except BaseException:
            self.close()
            raise

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._ask("reset", rows, seeds)
        return np.concatenate(self._replies())

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self._ask("step", rows, actions)

    def finish_step(self) -> Outcome:
        parts = [vars(outcome) for outcome in self._replies()]
        infos = [part.pop("info") for part in parts]
        return Outcome(
            **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
            info={key: np.concatenate([info[key] for info in infos]) for key in infos[0]},
        )

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        try:
            self._ask("render", rows, np.full(len(rows), size))
            return np.concatenate(self._replies())
        except CannotRender:
            raise
        except SaferlError as error:  # a failing OpenGL may take the whole worker down
            raise CannotRender(f"{error} {RENDERING_CURE}") from error

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _ask(self, command: str, rows: np.ndarray, values: np.ndarray) -> None:
        cuts = np.searchsorted(rows, [*self._starts, self.count])
        self._busy = []
        for index, worker in enumerate(self._workers):
            own = slice(cuts[index], cuts[index + 1])
            if own.stop > own.start:
                worker.send(command, rows[own] - self._starts[index], values[own])
                self._busy.append(worker)

    def _replies(self) -> list[Any]:
        return [worker.receive() for worker in self._busy]


def _variables(render: bool) -> dict[str, str]:
    ours = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "SDL_AUDIODRIVER": "dummy"}
    headless = sys.platform == "linux" and not os.environ.get("DISPLAY")
    if headless:
        ours["SDL_VIDEODRIVER"] = "dummy"
    if render and headless and ctypes.util.find_library("OSMesa"):
        ours["MUJOCO_GL"] = "osmesa"
    return ours | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def serve(descriptor: int) -> None:
    """A worker's whole life."""
    connection = Connection(descriptor)
    try:
        with LocalEnvs(*connection.recv()) as envs:
            connection.send(None)
            while True:
                command, rows, values = connection.recv()
                if command == "reset":
                    connection.send(envs.reset(rows, values))
                elif command == "step":
                    envs.start_step(rows, values)
                    connection.send(envs.finish_step())
                else:
                    connection.send(envs.render(rows, int(values[0])))
    except SaferlError as error:
        connection.send(error)
    except Exception:
        try:
            connection.send(SaferlError(f"The environment raised:\n{traceback.format_exc()}"))
        except ConnectionError:
            return  # the stage has closed the socket, which is how a worker is told to end
