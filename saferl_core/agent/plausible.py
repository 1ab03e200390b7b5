"""The readings that a machine can really give. One far beyond them is a sensor's error code."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.envs.contract import HUGE
from saferl_core.nn.encoders import Encoder

_USUAL = 5.0  # standard deviations from the data's mean
_FAR = 10.0  # times the width of the limits and the data
_FAR_IF_UNLIMITED = 100.0  # nothing held such an entry in, so the data says less of it
_CONSTANT = 1e-6  # of its size: an entry with no more standard deviation says nothing of its range


def usual_readings(task: Task, encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    """Their mean and standard deviation in the data, or NaN where its normalisation does not
    tell."""
    (mean, std), at = np.full((2, task.obs_size), np.nan), 0
    moments = encoder.moments
    for feature in encoder.features if moments is not None and moments.count else ():
        assert moments is not None
        if feature.kind == "linear" and feature.stop <= task.obs_size:
            ours, theirs = slice(feature.start, feature.stop), slice(at, at + feature.size)
            mean[ours] = moments.mean[theirs].cpu().numpy() / feature.gain
            std[ours] = moments.variance[theirs].sqrt().cpu().numpy() / feature.gain
        at += feature.size
    return mean, std


def plausible_range(task: Task, encoders: list[Encoder]) -> np.ndarray:
    """[2, entries]: the lowest and the highest."""
    low, high, far = np.full((3, task.obs_size), [[np.nan], [np.nan], [_FAR_IF_UNLIMITED]])
    for mean, std in (usual_readings(task, encoder) for encoder in encoders):
        reach = np.where(std > _CONSTANT * (1 + np.abs(mean)), _USUAL * std, np.nan)
        low, high = np.fmin(low, mean - reach), np.fmax(high, mean + reach)
    for entry, period in task.wraps:
        low[entry], high[entry], far[entry] = -period, period, _FAR
    for limit in (limit for limit in task.limits if limit.entry is not None):
        edges = [edge for edge in (limit.low, limit.high) if edge is not None]
        low[limit.entry] = np.nanmin([low[limit.entry], *edges])
        high[limit.entry] = np.nanmax([high[limit.entry], *edges])
        far[limit.entry] = _FAR
    room = np.where(high > low, far * (high - low), np.nan)
    return np.array([np.fmax(low - room, -HUGE), np.fmin(high + room, HUGE)], np.float32)
