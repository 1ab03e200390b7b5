"""Entries that wrap round, as an angle does. A period of 0 stands for none."""

import numpy as np

_USUAL_PERIODS = (6.2832, 360.0)  # radians and degrees
_NEAR = 0.125  # of a period: a wrap goes from this near to one end to this near to the other


def short_way(changes: np.ndarray, periods: np.ndarray) -> np.ndarray:
    if not periods.any():
        return changes
    return np.asarray(changes - periods * np.round(changes / np.where(periods, periods, np.inf)))


def unstated_wraps(obs: np.ndarray, next_obs: np.ndarray, periods: np.ndarray) -> dict[int, float]:
    """The entries that keep within one turn of an angle, and wrap round at its ends."""
    found: dict[int, float] = {}
    sizes, both = np.abs(next_obs - obs), np.vstack([obs, next_obs])
    for period in _USUAL_PERIODS:
        lowest = np.where(both.min(0) < 0, -period / 2, 0.0)
        within = ((both >= lowest * 1.001) & (both <= (lowest + period) * 1.001)).all(0)
        wraps = _jumps_only_from_end_to_end(sizes, period) & within & (periods == 0)
        found |= dict.fromkeys(np.flatnonzero(wraps).tolist(), period)
    return found


def spans_of_wraps(obs: np.ndarray, next_obs: np.ndarray) -> dict[int, float]:
    """As above for a turn of any size, such as an encoder's count. A switch also jumps from end to
    end, but takes no small steps."""
    sizes, spans = np.abs(next_obs - obs), np.ptp(np.vstack([obs, next_obs]), axis=0)
    takes_small_steps = ((sizes > 0) & (sizes < 2 * _NEAR * spans)).mean(0) > 0.5
    wraps = _jumps_only_from_end_to_end(sizes, spans) & takes_small_steps
    return {int(entry): float(spans[entry]) for entry in np.flatnonzero(wraps)}


def _jumps_only_from_end_to_end(sizes: np.ndarray, period: np.ndarray | float) -> np.ndarray:
    """For each entry, from the sizes of its changes."""
    across, small = sizes > (1 - 2 * _NEAR) * period, sizes < 2 * _NEAR * period
    return np.asarray(across.any(0) & (across | small).all(0))
