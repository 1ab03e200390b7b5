"""Environments in worker processes, which step while the learner updates."""

import ctypes.util
import os
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from saferl_core.common.children import Child
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.envs.interface import RENDERING_CURE, CannotRender, Envs, Outcome
from saferl_core.envs.local import LocalEnvs, Opener
from saferl_core.envs.settings import EnvSettings

_CURE = "Set runtime.workers to 0 to run it in the stage's own process."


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
        self._workers = [Child("The environment", _CURE, _variables(render)) for _ in shares]
        self._busy = list(self._workers)
        try:
            for worker, share in zip(self._workers, shares, strict=True):
                worker.start(_serve, open_env, task, settings, len(share), info_keys, render)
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
    ours = {"SDL_AUDIODRIVER": "dummy"}
    headless = sys.platform == "linux" and not os.environ.get("DISPLAY")
    if headless:
        ours["SDL_VIDEODRIVER"] = "dummy"
    if render and headless and ctypes.util.find_library("OSMesa"):
        ours["MUJOCO_GL"] = "osmesa"
    return ours


def _serve(connection: Connection, *arguments: Any) -> None:
    with LocalEnvs(*arguments) as envs:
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
