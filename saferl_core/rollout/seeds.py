"""Episode seeds. Each purpose has its own range, so no evaluation ever meets a training episode."""

from enum import IntEnum

import numpy as np

_RANGE = 2**29  # four ranges fill the signed 32 bits that many simulators take
_GOLDEN = 331_804_471  # the range over the golden ratio: nearby seeds start far apart


class Purpose(IntEnum):
    SAMPLING = 0
    TRAINING = 1
    VALIDATION = 2
    EVALUATION = 3
    # These share validation's range, and each begins a quarter of it further on.
    STRESS = 4
    THRESHOLD_CURVE = 5  # a user may choose a threshold by it, so it has no test episode
    CALIBRATION = 6


def episode_seeds(seed: int, purpose: Purpose, episodes: np.ndarray) -> np.ndarray:
    """Runs with seeds below 100 share no episode of one purpose among their first two million."""
    start = seed * _GOLDEN % _RANGE
    if purpose > Purpose.EVALUATION:
        start += (purpose - Purpose.EVALUATION) * _RANGE // 4
        purpose = Purpose.VALIDATION
    return purpose * _RANGE + (start + episodes) % _RANGE
