"""Keeping a user's task from disturbing the process that it runs in."""

import os
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.opened_files import running_a_task
from saferl_core.envs.contract import CannotStep
from saferl_core.envs.settings import EnvSettings


class Cell:
    """An environment's own global random streams, so that an episode follows its seed alone."""

    def __init__(self, seed: int = 0) -> None:
        self._bits, self._draws = np.random.MT19937(seed), seed << 32

    def enter(self) -> None:
        self._draws += 1
        set_bit_generator(self._bits)
        random.seed(self._draws)


class Containment:
    """Around calls of a task. It keeps its own working directory, and cannot exit or hang."""

    def __init__(self, env: EnvSettings) -> None:
        self._task_id, self._seconds, self._folder = env.id, env.allowed_seconds(), str(Path.cwd())

    @contextmanager
    def calls(self) -> Iterator[None]:
        bits, state, folder = get_bit_generator(), random.getstate(), os.getcwd()  # noqa: PTH109
        os.chdir(self._folder)
        try:
            with running_a_task():
                yield
        except SystemExit as error:
            raise SaferlError(
                f"{self._task_id} called exit({error.code}). Raise an error, or end the episode."
            ) from error
        except NotImplementedError as error:
            raise CannotStep(
                f"{self._task_id} lacks something ({one_line(error, 80)}). If it only declares its "
                "spaces, set sample.files, and online.steps and evaluate.episodes to 0."
            ) from error
        finally:
            self._folder = os.getcwd()  # noqa: PTH109
            os.chdir(folder)
            set_bit_generator(bits)
            random.setstate(state)

    @contextmanager
    def deadline(self, steps: int = 1) -> Iterator[None]:
        """Only the main thread can be interrupted, and another's alarm is left to run."""
        ours = threading.current_thread() is threading.main_thread()
        if ours := ours and not signal.getitimer(signal.ITIMER_REAL)[0]:
            before = signal.signal(signal.SIGALRM, self._give_up)
            signal.setitimer(signal.ITIMER_REAL, steps * self._seconds)
        try:
            yield
        finally:
            if ours:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, before)

    def _give_up(self, *_: object) -> None:
        raise SaferlError(
            f"A step of {self._task_id} took over {self._seconds:g} seconds. Find where it hangs, "
            "or raise env.step_seconds."
        )
