"""safety-gymnasium's pseudo-lidar, compiled."""

import math

import numpy as np
from numba import njit

BINS = 16
RANGE = 3.0


@njit
def light(bins: np.ndarray, ahead: float, left: float, reach: float) -> None:
    """Add an object, given in the robot's frame: it lights its own bin and both neighbours."""
    reading = max(0.0, reach - math.sqrt(ahead * ahead + left * left)) / reach
    position = math.atan2(left, ahead) % math.tau / math.tau * BINS
    own = int(position)
    within = position - own
    for index, share in ((own, 1.0), (own + 1, within), (own - 1, 1 - within)):
        bins[index % BINS] = max(bins[index % BINS], share * reading)


@njit
def scan(offsets: np.ndarray, reach: float) -> np.ndarray:
    bins = np.zeros(BINS)
    for index in range(len(offsets)):
        light(bins, offsets[index, 0], offsets[index, 1], reach)
    return bins
