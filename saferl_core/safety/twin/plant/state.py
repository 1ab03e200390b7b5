"""Which entries of the observation make up a plant's state."""

import numpy as np
import torch

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.margins import limited_value, margins_of
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.safety.twin.parts import TwinSpec, Wrap
from saferl_core.safety.twin.plant.exogenous import changes_of, refuse_what_actions_move
from saferl_core.safety.twin.regression import unexplained

_SLOW = 0.9  # an entry that stays as it is in this share of steps may be only a set point
_COARSE = 0.25  # of its range: a sensor ticks by less than this, where a set point jumps
_MATTERS = 0.7  # knowing a payload cuts another entry's error to this share or less
_GAP = 0.125  # of a period: an angle that leaves out less than this goes all the way round
_ROUNDED = 0.05  # of a period, by which noise may carry a reading past its end


def plant_spec(kind: str, task: Task, first: Transitions, members: int) -> TwinSpec:
    """`first` has no past."""
    for limit in (limit for limit in task.limits if limit.entry is not None):
        if np.ptp(values := first.next_obs[:, limit.entry]) == 0:
            raise SaferlError(
                f"The sensor {task.entry_names[limit.entry or 0]} reads {values[0]:g} in all the "
                f"first data, so it may be dead, and no twin can keep the limit {limit.name}. "
                "Check that sensor, or remove the limit."
            )
    distances = np.median(margins_of(task, first), 0).tolist()
    scales = [limit.unit or away for limit, away in zip(task.limits, distances, strict=True)]
    for limit, scale in zip(task.limits, scales, strict=True):
        if scale <= 0:
            raise SaferlError(
                f"Most of the first data lies beyond the limit {limit.name}. Correct the limit, "
                "or give it a scale."
            )
    moving = (first.obs == first.next_obs).mean(0) <= _SLOW
    moving[[limit.entry for limit in task.limits if limit.entry is not None]] = True
    slow = np.flatnonzero(~moving).tolist()
    moving[[entry for entry in slow if _ticks(first, entry)]] = True
    refuse_what_actions_move(task, first)
    steady = [
        entry
        for entry in np.flatnonzero(~moving).tolist()
        if _is_limited(task, first, entry) or _moves_others(task, first, moving, entry)
    ]
    entries = tuple(sorted([*np.flatnonzero(moving).tolist(), *steady]))
    return TwinSpec(
        kind=kind,
        task=task,
        members=members,
        entries=entries,
        held=tuple(entry for entry in steady if entry not in task.exogenous),
        scales=tuple(scales),
        wraps=tuple(_wrap(task, first, *stated) for stated in task.wraps if stated[0] in entries),
    )


def _wrap(task: Task, first: Transitions, entry: int, period: float) -> Wrap:
    """Its seam is moved into the widest gap between the readings."""
    readings = np.sort(first.next_obs[:, entry].astype(float))
    lowest = -period / 2 if readings[0] < 0 else 0.0
    if np.ptp(readings) > (1 + _ROUNDED) * period:
        raise SaferlError(
            f"env.wraps gives {task.entry_names[entry]} a period of {period:g}, but it reads from "
            f"{readings[0]:g} to {readings[-1]:g}. Correct the period, or take it out."
        )
    gaps = np.diff(readings, append=readings[0] + period)
    centre = (readings[gaps.argmax()] + gaps.max() / 2 + period / 2 - lowest) % period + lowest
    return Wrap(entry=entry, lowest=lowest, centre=centre, turns=bool(gaps.max() < _GAP * period))


def _ticks(first: Transitions, entry: int) -> bool:
    """A coarse sensor moves by the same small amount nearly every time."""
    jumps = np.abs(first.next_obs - first.obs)[:, entry]
    if not len(jumps := jumps[jumps > 0]):
        return False
    tick = jumps.min()
    return bool(np.median(jumps) < 1.5 * tick and tick <= _COARSE * np.ptp(first.obs[:, entry]))


def _is_limited(task: Task, first: Transitions, entry: int) -> bool:
    nudged = first.obs.copy()
    nudged[:, entry] += 0.01 * (np.abs(nudged[:, entry]) + 1)
    return any(
        (limited_value(task, limit, nudged, {}) != limited_value(task, limit, first.obs, {})).any()
        for limit in task.limits
        if limit.function
    )


def _moves_others(task: Task, first: Transitions, moving: np.ndarray, entry: int) -> bool:
    """Whether it helps to predict them, on its own or as a factor, beyond what their squares do.

    Earlier readings count too. Or a target would seem to move the plant, as through the controller
    it tells of a speed that no sensor shows.
    """
    earlier = with_past(task, first).obs[:, task.layout.readings][:, np.tile(moving, task.window)]
    regressors = torch.from_numpy(np.hstack([first.obs[:, moving], earlier, first.action]))
    regressors = regressors - regressors.mean(0)
    changes = torch.from_numpy(changes_of(task, first)[:, moving])
    value = torch.from_numpy(first.obs[:, [entry]])
    without = torch.cat([regressors, regressors.square()], 1)
    before = unexplained(without, changes)
    after = unexplained(
        torch.cat([without, value, (value - value.mean()) * regressors], 1), changes
    )
    return bool(((after < _MATTERS * before) & (before > 0.01 * changes.std(0))).any())
