"""How far each step ended from each limit, in the task's own units. Beyond one it is negative."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.task import SAME_READING, SPEED, Limit, Part, Task
from saferl_core.common.user_code import loaded_object
from saferl_core.datasets.transitions import TransitionTable, info_column


def limited_value(
    task: Task, limit: Limit, obs: np.ndarray, info: Mapping[str, np.ndarray]
) -> np.ndarray:
    """What `limit` watches, in each row."""
    if limit.function is not None:
        where = f"env.limits.{limit.name}.function {limit.function}"
        return value_of(where, loaded_object(limit.function), task.entry_names, obs)
    return (obs[:, limit.entry] if limit.info is None else info[limit.info]).astype(float)


def value_of(
    where: str, function: Callable[..., Any], names: list[str], obs: np.ndarray
) -> np.ndarray:
    """Of a user's function, which gets a dict of the named columns."""
    entries = dict(zip(names, obs.T.astype(float), strict=False))
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(function(entries), float)
    except Exception as error:  # the user's code may raise anything
        raise SaferlError(
            f"{where} failed ({type(error).__name__}: {one_line(error)}). It gets a dict with an "
            f"array for each of {', '.join(entries)}."
        ) from error
    if values.shape != (len(obs),):
        raise SaferlError(
            f"{where} returned the shape {values.shape} for arrays of the shape ({len(obs)},). "
            "Return one value for each element."
        )
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        state = ", ".join(f"{name} {column[row]:g}" for name, column in entries.items())
        raise SaferlError(
            f"{where} returned {values[row]} at {state:.200}. Return a finite number for any "
            "state, since imagined ones go beyond the limits."
        )
    return values


def limit_margin(
    task: Task, limit: Limit, obs: np.ndarray, info: Mapping[str, np.ndarray]
) -> np.ndarray:
    values = limited_value(task, limit, obs, info)
    above = np.inf if limit.low is None else values - limit.low
    return np.minimum(above, np.inf if limit.high is None else limit.high - values)


def broke_a_limit(task: Task, obs: np.ndarray, info: Mapping[str, np.ndarray]) -> np.ndarray:
    """Of the limits that can be judged from what is given."""
    broken = np.zeros(len(obs), bool)
    for limit in task.limits:
        if limit.info is None or limit.info in info:
            broken |= limit_margin(task, limit, obs, info) < 0
    return broken


def margins_of(task: Task, steps: TransitionTable) -> np.ndarray:
    """[rows, limits], in the order of `task.limit_names`."""
    if missing := [key for key in task.info_keys if info_column(key) not in steps.extras]:
        raise SaferlError(
            f"A limit watches info[{missing[0]!r}], which this data does not hold. Put that value "
            "in the observation, or gather the data with env.controller."
        )
    info = {key: steps.extras[info_column(key)] for key in task.info_keys}
    found = [limit_margin(task, limit, steps.next_obs, info) for limit in task.limits]
    found += [_clearance(task, part, steps.next_obs) for part in task.obstacles]
    return np.array(found).reshape(len(found), len(steps)).T


def least_margin(task: Task, steps: TransitionTable) -> np.ndarray:
    """Of each step. That to an obstacle is in metres, and any other a share of its limit's unit."""
    units = [limit.unit or abs(limit.high or limit.low or 1.0) for limit in task.limits]
    margins = margins_of(task, steps) / np.array(units + [1.0] * len(task.obstacles))
    least = margins.min(1, initial=np.inf)
    if task.has_a_speed_limit:
        least = np.minimum(least, 1 - steps.extras[info_column(SPEED)] / task.speed_limit)
    return np.asarray(least, np.float32)


def nearness(task: Task, obs: np.ndarray, berth: float) -> np.ndarray:
    """0 at `berth` metres from the nearest obstacle, and 1 at its edge."""
    least = np.min([_clearance(task, part, obs) for part in task.obstacles], axis=0)
    return np.asarray(1 - least / berth, np.float32).clip(0, 1)


def _clearance(task: Task, part: Part, obs: np.ndarray) -> np.ndarray:
    lidar = obs[:, task.columns()[part.name]]
    if part.but_for:
        lidar = lidar * (np.abs(lidar - obs[:, task.columns()[part.but_for]]) > SAME_READING)
    if part.discs:  # what a bin sees may lie at either of its edges
        edges = np.exp(2j * np.pi * np.add.outer([0, 1], np.arange(part.size)) / part.size)
        places = part.lidar_range * (1 - lidar[:, None]) * edges
        return np.asarray(np.min([abs(places - a).min((1, 2)) - r for a, r in part.discs], 0))
    distance: np.ndarray = part.lidar_range * (1 - lidar.max(1))
    if not part.walls:
        return distance - part.radius
    own, (north_x, north_y, _) = lidar.argmax(1), obs[:, task.columns()["magnetometer"]].T
    spill = lidar[np.arange(len(obs)), (own + 1) % part.size] / lidar.max(1).clip(min=1e-6)
    from_north = (own + spill) * 2 * np.pi / part.size - np.arctan2(north_y, north_x)
    offsets = distance * np.abs([np.sin(from_north), np.cos(from_north)])
    return np.asarray((np.c_[list(part.walls)] - offsets[: len(part.walls)]).min(0))
