"""Whether a task's episodes depend on their seeds and actions alone.

They do not where its environments share one simulator, as with pybullet's default client, or where
it normalises by running statistics.
"""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import Task
from saferl_core.envs.contract import CannotStep
from saferl_core.envs.interface import Envs
from saferl_core.envs.spaces import executable

OpenCopy = Callable[[Task], Envs]

_STEPS = 2  # of each short episode, which every run's total counts
_ROW = np.zeros(1, int)
_PUSH = 0.1  # of a half-range: the other copy's action, which must differ and do no harm
_BEYOND_NOISE = 20  # times the differences between repeats of one episode
_ROUNDING = 1e-5


def with_independent_environments(task: Task, open_copy: OpenCopy, counter: StepCounter) -> Task:
    """If its environments interfere within one process, each gets a process of its own."""
    try:
        if _are_independent(task, open_copy, counter):
            return task
    except CannotStep:
        return task  # it only declares its spaces
    apart = task.model_copy(update={"shares_a_simulator": True})
    if task.batched or not _are_independent(apart, open_copy, counter):
        raise SaferlError(
            f"Two environments of {task.id} interfere, or cannot be open together, so they share a "
            "simulator. Give each env its own client, port or working files."
        )
    warn(f"Environments of {task.id} share one simulator, so each runs in a process of its own.")
    return apart


def _are_independent(task: Task, open_copy: OpenCopy, counter: StepCounter) -> bool:
    with open_copy(task) as copy:
        first, _, again = (_episodes([copy], [seed], counter) for seed in (0, 1, 0))
    noise = np.zeros(first.shape[1])
    if _differ(first, again, noise):
        with open_copy(task) as copy:
            fresh = _episodes([copy], [0], counter)
        if not _differ(first, fresh, noise):
            _refuse_a_memory(task)
        noise = np.ptp([first, again, fresh], axis=0).max(0)
    with ExitStack() as opened:
        env = opened.enter_context(open_copy(task))
        try:
            beside_another = _episodes(
                [env, opened.enter_context(open_copy(task))], [0, 1], counter
            )
        except Exception:  # it ran alone, so whatever its simulator raises is about the second copy
            return False
    return not _differ(first, beside_another, noise)


def _episodes(environments: list[Envs], seeds: list[int], counter: StepCounter) -> np.ndarray:
    """The environments step in turn. Returns the first one's observations, each with its reward."""
    actions = environments[0].task.actions
    starts = [
        env.reset(_ROW, np.array([seed])) for env, seed in zip(environments, seeds, strict=True)
    ]
    rows, running = [[*starts[0][0], 0.0]], list(zip(environments, seeds, strict=True))
    for _ in range(_STEPS):
        for env, seed in list(running):
            push = seed * _PUSH * np.subtract(actions.high, actions.low) / 2
            env.start_step(_ROW, executable(actions, (actions.middle + push)[None]))
            outcome = env.finish_step()
            counter.add(1, int(outcome.cost[0] > 0))
            if env is environments[0]:
                rows.append([*outcome.next_obs[0], outcome.reward[0]])
            if outcome.terminated[0] or outcome.truncated[0]:
                running.remove((env, seed))
    return np.array(rows + rows[-1:] * (1 + _STEPS - len(rows)), float)


def _differ(ours: np.ndarray, theirs: np.ndarray, noise: np.ndarray) -> bool:
    return not np.allclose(ours, theirs, _ROUNDING, _BEYOND_NOISE * noise + _ROUNDING**2)


def _refuse_a_memory(task: Task) -> None:
    """A task itself may mean to change from one episode to the next, as a curriculum does."""
    problem = "an episode depends on the ones before it, as under a running normalisation"
    if task.wrappers:
        raise SaferlError(
            f"{task.id} is wrapped in {' and '.join(task.wrappers)}, and {problem}. A saved agent "
            "would lack those statistics. Remove that wrapper, as saferl scales by itself."
        )
    warn(f"In {task.id}, {problem}. If it normalises, remove that: no saved agent could repeat it.")
