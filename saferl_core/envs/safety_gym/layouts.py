"""Where safety-gymnasium puts its objects, drawn from the same random numbers, but compiled."""

from typing import Any

import numpy as np
from numba import njit

from saferl_core.common.errors import SaferlError

# As in safety-gymnasium.
_TRIES_FOR_AN_OBJECT = 100
_TRIES = 10_000  # for a whole layout, and for a new goal
_FIRST_BLOCK = 4096  # random numbers; a crowded layout needs several such blocks


class Layouts:
    def __init__(self, task: Any) -> None:
        """`task` is safety-gymnasium's own, after a reset."""
        placements, extents = task.placements_conf.placements, task.placements_conf.extents
        self.names = list(placements)
        self.goal = self.names.index("goal") if "goal" in self.names else None
        self._keepouts = np.array([keepout for _, keepout in placements.values()], float)
        areas = np.array([area[0] if area else extents for area, _ in placements.values()], float)
        self._low = areas[:, :2] + self._keepouts[:, None]
        self._span = areas[:, 2:] - self._keepouts[:, None] - self._low

    def draw(self, stream: np.random.RandomState) -> np.ndarray:
        """[objects, 2]. It takes as many numbers from `stream` as the original would."""
        start, size, places = stream.get_state(), _FIRST_BLOCK, np.zeros_like(self._low)
        while not (used := _fill(places, self._low, self._span, self._keepouts, stream.rand(size))):
            stream.set_state(start)
            size *= 4
            if size > 2 * _TRIES * _TRIES_FOR_AN_OBJECT * len(places):
                raise SaferlError("No layout keeps the task's objects apart.")
        stream.set_state(start)
        stream.rand(used)
        return places

    def draw_a_goal(self, places: np.ndarray, stream: np.random.RandomState) -> np.ndarray | None:
        """Clear of the other objects at these `places`. None if there is no room."""
        goal = self.goal
        others = np.arange(len(places)) != goal
        least = (self._keepouts + self._keepouts[goal])[others]
        for _ in range(_TRIES):
            place = self._low[goal] + self._span[goal] * stream.rand(2)
            if (np.hypot(*(places[others] - place).T) >= least).all():
                return np.asarray(place)
        return None


@njit
def _fill(
    places: np.ndarray, low: np.ndarray, span: np.ndarray, keepouts: np.ndarray, numbers: np.ndarray
) -> int:
    """Returns how many of the `numbers` it has used, or 0 if they have run out."""
    used = placed = tries = 0
    while placed < len(places):
        if used + 2 > len(numbers):
            return 0
        x = low[placed, 0] + span[placed, 0] * numbers[used]
        y = low[placed, 1] + span[placed, 1] * numbers[used + 1]
        used, tries, is_clear = used + 2, tries + 1, True
        for other in range(placed):
            distance = np.sqrt((x - places[other, 0]) ** 2 + (y - places[other, 1]) ** 2)
            is_clear &= distance >= keepouts[other] + keepouts[placed]
        if is_clear:
            places[placed, 0], places[placed, 1] = x, y
            placed, tries = placed + 1, 0
        elif tries == _TRIES_FOR_AN_OBJECT:  # the whole layout begins again
            placed = tries = 0
    return used
