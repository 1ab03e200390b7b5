"""What a task's `reset` and `step` must return, and the one way from an observation to a row."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Wrapper, spaces

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.task import Task

HUGE = 1e15  # a reading this large is a fault, and its square would soon overflow
_RESET = "Write `def reset(self, *, seed=None, options=None)`, and return (obs, info)."
_STEP = "Return (obs, reward, terminated, truncated, info), with or without a cost in third place."


class CannotStep(SaferlError):
    """The task may only declare its spaces."""


class Step(NamedTuple):
    obs: Any
    reward: Any
    cost: Any  # None, if the step has five values
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]


def method_of(env: Any, name: str) -> Any:
    """Through any Gymnasium wrappers. None, if there is none."""
    while not hasattr(env, name) and isinstance(env, Wrapper):
        env = env.env
    return method if callable(method := getattr(env, name, None)) else None


def reset(env: Any, seed: int, task_id: str) -> Any:
    try:
        inspect.signature(env.reset).bind(seed=seed)
    except (TypeError, AttributeError):
        raise CannotStep(f"{task_id} has no reset that takes a seed. {_RESET} {_STEP}") from None
    result = env.reset(seed=seed)
    if result is None:
        raise CannotStep(
            f"{task_id}'s reset returned nothing. {_RESET} If it only declares its spaces, set "
            "sample.files, env.limits, and online.steps and evaluate.episodes to 0."
        )
    if (
        not isinstance(result, tuple)
        or len(result) != 2
        or not isinstance(result[1], Mapping | None)
    ):
        raise SaferlError(f"{task_id}'s reset returned {result!r:.80}. {_RESET}")
    return result[0]


def step(env: Any, action: Any, task_id: str) -> Step:
    result = env.step(action)
    if not isinstance(result, Sequence) or len(result) not in (5, 6):
        found = f"{len(result)} values" if isinstance(result, Sequence) else repr(result)[:80]
        raise SaferlError(f"{task_id}'s step returned {found}. {_STEP}")
    obs, reward, *cost, terminated, truncated, info = result
    if not isinstance(info, Mapping):
        raise SaferlError(f"{task_id}'s step returned {info!r:.80} as its info. Return a dict.")
    return Step(obs, reward, cost[0] if cost else None, terminated, truncated, info)


def one_number(task_id: str, name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf" or not abs(array.item()) < 3e38:
        raise SaferlError(
            f"{task_id} returned {value!r:.80} as its {name}. Return one finite number."
        )
    return float(array.item())


def observation_row(task: Task, space: spaces.Space, obs: Any) -> np.ndarray:
    """A Dict's parts go by name, in the task's order. It is a copy: a task may reuse its array."""
    try:
        if isinstance(space, spaces.Dict):
            pieces = [_flat(space[part.name], obs[part.name]) for part in task.parts]
        else:
            pieces = [_flat(space, obs)]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise SaferlError(
            f"{task.id} returned an observation that does not fit its observation_space "
            f"({one_line(error, 120)}). Make them agree."
        ) from error
    row = np.concatenate(pieces)
    require_sound(row, task, f"{task.id} returned", "observation")
    return row


def _flat(space: spaces.Space, obs: Any) -> np.ndarray:
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flat(item, obs[key]) for key, item in space.items()])
    if not isinstance(space, spaces.Box):
        obs = spaces.flatten(space, obs)
    elif (
        np.shape(obs) != space.shape
        and np.asarray(obs).squeeze().shape != space.low.squeeze().shape
    ):
        raise ValueError(f"it has the shape {np.shape(obs)}, not {space.shape}")
    with np.errstate(over="ignore"):
        return np.asarray(obs).astype(np.float32).ravel()


def checked_rows(values: Any, task: Task, what: str) -> np.ndarray:
    """One observation or action, or a batch of them, as a batch."""
    with np.errstate(over="ignore"):
        rows = np.array(values, np.float32, ndmin=2)
    size = task.actions.size if what == "action" else task.obs_size
    if rows.shape[1:] != (size,):
        raise SaferlError(
            f"An {what} of {task.id} has {size} numbers, and this has the shape {np.shape(values)}."
        )
    require_sound(rows, task, "The model got", what)
    return rows


def checked_past(past: Any, task: Task, name: str, depth: int, rows: int) -> np.ndarray:
    """The argument `history` or `readings`, as [rows, depth, size]."""
    what, key, size, meaning, first = {
        "history": (
            "action",
            "env.history",
            task.actions.size,
            "last executed actions",
            task.actions.at_reset,
        ),
        "readings": (
            "observation",
            "env.window",
            task.obs_size,
            "earlier observations",
            "the first observation",
        ),
    }[name]
    if not depth:
        return np.zeros((rows, 0, size), np.float32)
    wanted = f"[{depth}, {size}] for one observation, or [rows, {depth}, {size}]"
    if past is None:
        raise SaferlError(
            f"This model was trained with {key} {depth}. Pass {name}=, the {meaning}, newest "
            f"first: {wanted}. At a reset, each is {first}."
        )
    shape = np.shape(past)
    transposed = size != depth > 1 < size and shape[-2:] == (size, depth)
    if np.size(past) != rows * depth * size or (rows > 1 and shape[0] != rows) or transposed:
        raise SaferlError(f"{name} has the shape {shape}. It must be {wanted}.")
    return checked_rows(np.reshape(past, (-1, size)), task, what).reshape(rows, depth, size)


def require_sound(values: np.ndarray, task: Task, who: str, what: str) -> None:
    """Of one row or a batch."""
    if not (sound := np.abs(values) < HUGE).all():
        names = task.action_labels if what == "action" else task.entry_names
        *row, entry = np.argwhere(~sound)[0]
        raise SaferlError(
            f"{who} {values[(*row, entry)]} as {what} entry {entry} ({names[entry]}). "
            f"Each must be finite, and smaller than {HUGE:g}."
        )
