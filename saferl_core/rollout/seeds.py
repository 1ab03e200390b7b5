"""Episode seeds. Each purpose has its own range, so no evaluation ever meets a training episode."""

from enum import IntEnum

import numpy as np

_RANGE = 2**29  # eight ranges fill the 32 bits that many simulators accept
_GOLDEN = 331_804_471  # the range over the golden ratio: nearby seeds start far apart


class Purpose(IntEnum):
    SAMPLING = 0
    TRAINING = 1
    VALIDATION = 2
    EVALUATION = 3
    STRESS = 4
    THRESHOLD_CURVE = 5  # a user may choose a threshold by it, so it has no test episode
    CALIBRATION = 6


def episode_seeds(seed: int, purpose: Purpose, episodes: np.ndarray) -> np.ndarray:
    """Runs with seeds below 100 share no episode among their first two million."""
    return purpose * _RANGE + (seed * _GOLDEN % _RANGE + episodes) % _RANGE
