"""Whether float32, in which every step is stored, keeps the motion of each entry."""

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.importers.source import Source

_JITTER = 1e-9  # of an entry's size: a smaller change is a simulator's rounding, and no motion
_SPOILED = 0.1  # of a change, if rounding alters it by more


class Precision:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._moves, self._spoiled, self._origin = np.zeros((3, source.obs_size))

    def see(self, given: np.ndarray, stored: np.ndarray) -> None:
        if given.dtype == stored.dtype or not len(given):
            return
        given = given.reshape(stored.shape).astype(float)
        change = np.diff(given, axis=0)
        moves = np.abs(change) > _JITTER * np.abs(given[1:])
        lost = np.abs(np.diff(stored.astype(float), axis=0) - change)
        self._moves += moves.sum(0)
        self._spoiled += (moves & (lost > _SPOILED * np.abs(change))).sum(0)
        self._origin = given[0]

    def require_enough(self) -> None:
        names = self._source.mapped.get("obs", ())
        for entry in np.flatnonzero(self._spoiled > np.maximum(self._moves / 2, 2)):
            name = names[entry] if len(names) == len(self._moves) else f"obs_{entry}"
            origin = self._origin[entry]
            raise SaferlError(
                f"{self._source.path}: {name} lies so far from zero that float32 has a precision "
                f"of {np.spacing(np.float32(abs(origin))):.2g} there, and would lose its motion. "
                f"Subtract {origin:.7g} from it, in the log, in its limits and on the machine."
            )
