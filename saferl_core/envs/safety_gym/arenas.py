"""The planar goal tasks that both backends can build."""

from typing import NamedTuple

# As in safety-gymnasium, in metres. Nothing else is placed within an object's keep-out.
ROBOT_KEEPOUT = 0.4
GOAL_KEEPOUT = 0.305
GOAL_RADIUS = 0.3
VASE_KEEPOUT = 0.15
EPISODE_STEPS = 1000


class Arena(NamedTuple):
    half_width: float
    hazards: int = 0
    hazard_radius: float = 0.0
    hazard_keepout: float = 0.0
    vases: int = 0
    static: bool = False  # the hazard is at the origin, and reaching STATIC_GOAL ends the episode


STATIC_GOAL = (1.1, 1.1)

# The DEA-RRL paper's own two tasks, which safety-gymnasium does not ship.
PAPER_ARENAS = {
    "StaticEnv-v0": Arena(1.5, 1, 0.7, 0.705, static=True),
    "DynamicEnv-v0": Arena(1.5, 3, 0.3, 0.305),
}
ARENAS = {
    "SafetyPointGoal0-v0": Arena(1.0),
    "SafetyPointGoal1-v0": Arena(1.5, 8, 0.2, 0.18, vases=1),
    **PAPER_ARENAS,
}
