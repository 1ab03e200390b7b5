"""safety-gymnasium's pseudo-lidar, compiled."""

import math

import numpy as np
from numba import njit

BINS = 16  # around the robot, as in safety-gymnasium
RANGE = 3.0  # metres, at which a reading falls to 0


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
def scan(points: np.ndarray, origin: np.ndarray, rotation: np.ndarray, reach: float) -> np.ndarray:
    """Objects at `points` on the floor, seen by a robot with this position and flat 3 x 3 pose."""
    bins = np.zeros(BINS)
    for index in range(len(points)):
        x, y, z = points[index, 0] - origin[0], points[index, 1] - origin[1], -origin[2]
        ahead = x * rotation[0] + y * rotation[3] + z * rotation[6]
        light(bins, ahead, x * rotation[1] + y * rotation[4] + z * rotation[7], reach)
    return bins


@njit
def scan_each(
    points: np.ndarray, origins: np.ndarray, rotations: np.ndarray, reach: float
) -> np.ndarray:
    """`scan`, for each of several robots among its own objects."""
    bins = np.empty((len(points), BINS))
    for row in range(len(points)):
        bins[row] = scan(points[row], origins[row], rotations[row], reach)
    return bins
