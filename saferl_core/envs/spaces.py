"""Gymnasium's spaces as our flat float32 observations and actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Actions, Part

MAX_OBSERVATIONS = 100_000  # entries; more is an image, and needs a convolutional network
_PICTURE = 32 * 32  # bytes, at least
NO_VISION = "saferl has no convolutional networks, so give it the task's state or lidar instead."


def _require_gymnasium(space: object) -> None:
    if not isinstance(space, spaces.Space):
        raise SaferlError(
            f"The space {space!s:.60} comes from {type(space).__module__.partition('.')[0]}, and "
            "not from gymnasium. Use gymnasium.spaces, or wrap a gym task with shimmy."
        )


def describe_observations(space: spaces.Space) -> tuple[Part, ...]:
    _require_gymnasium(space)
    for part in space.spaces.values() if isinstance(space, spaces.Dict) else [space]:
        if (
            len(part.shape or ()) >= 2
            and part.dtype == np.uint8
            and spaces.flatdim(part) >= _PICTURE
        ):
            raise SaferlError(f"The observation {part} is a picture. {NO_VISION}")
    if not space.is_np_flattenable or spaces.flatdim(space) > MAX_OBSERVATIONS:
        raise SaferlError(
            f"Observations must flatten to at most {MAX_OBSERVATIONS:,} numbers, and "
            f"{space!s:.100} does not. Use a Box, or a Dict of them."
        )
    named = space.spaces if isinstance(space, spaces.Dict) else {"obs": space}
    return tuple(Part(name=str(key), size=spaces.flatdim(item)) for key, item in named.items())


def describe_actions(space: spaces.Space, limit: float | None) -> Actions:
    _require_gymnasium(space)
    if isinstance(space, spaces.Discrete):
        first, choices = int(space.start), int(space.n)
        return Actions(low=(first,), high=(first + choices - 1,), choices=choices)
    if not isinstance(space, spaces.Box):
        raise SaferlError(f"Actions must be a Box or Discrete, not {space}. Wrap the environment.")
    bounds = np.array([space.low.ravel(), space.high.ravel()], float)
    unbounded = np.abs(bounds) >= np.finfo(np.float32).max
    if unbounded.any() != (limit is not None):
        raise SaferlError(
            "The action space is unbounded. Set env.action_limit to the largest useful action."
            if limit is None
            else "env.action_limit has no effect, as the actions are bounded. Set it to null."
        )
    low, high = np.where(unbounded, np.sign(bounds) * (limit or 0), bounds).tolist()
    return Actions(low=low, high=high, whole=bool(np.issubdtype(space.dtype, np.integer)))


def executable(actions: Actions, proposed: np.ndarray) -> np.ndarray:
    """What the task will really do. Only this is judged, executed and stored."""
    exact = np.round(proposed) if actions.choices or actions.whole else proposed
    return np.clip(exact, actions.low, actions.high).astype(np.float32)


def within_reach(actions: Actions, action: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Under `env.max_action_change`. The bounds have the last word."""
    if not actions.max_change:
        return action
    reach = np.array(actions.reach, np.float32)
    return executable(actions, np.clip(action, last - reach, last + reach))


def native_action(space: spaces.Space, action: np.ndarray) -> Any:
    if isinstance(space, spaces.Discrete):
        return round(action.item())
    assert isinstance(space, spaces.Box)
    exact = action if np.issubdtype(space.dtype, np.floating) else action.round()
    # Bounds in float64 may lie just inside their float32 rounding.
    return np.clip(exact.reshape(space.shape).astype(space.dtype), space.low, space.high)
