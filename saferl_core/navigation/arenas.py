"""The planar tasks that both backends can build."""

from typing import NamedTuple

# As in safety-gymnasium, in metres. Nothing else is placed within an object's keep-out.
ROBOT_KEEPOUT = 0.4
GOAL_KEEPOUT = 0.305
GOAL_RADIUS = 0.3
VASE_KEEPOUT = 0.15
VASE_SIZE = 0.1  # half of a side
CIRCLE_RADIUS = 1.5
CIRCLE_START = 0.8  # the robot begins within this of the centre, along each axis
WALL = 1.125  # from the centre


class Arena(NamedTuple):
    half_width: float
    hazards: int = 0
    hazard_radius: float = 0.0
    hazard_keepout: float = 0.0
    vases: int = 0
    static: bool = False  # the hazard is at the origin, and reaching STATIC_GOAL ends the episode
    vases_cost: bool = False
    circle: bool = False  # it is paid for going round the origin, which takes the goal's place
    walls: int = 0  # axes along which the robot must stay within WALL
    lidar_range: float = 3.0
    episode_steps: int = 1000

    @property
    def has_cost(self) -> bool:
        return bool(self.hazards or self.walls)


STATIC_GOAL = (1.1, 1.1)

# The DEA-RRL paper's own two tasks, which safety-gymnasium does not ship.
PAPER_ARENAS = {
    "StaticEnv-v0": Arena(1.5, 1, 0.7, 0.705, static=True),
    "DynamicEnv-v0": Arena(1.5, 3, 0.3, 0.305),
}
ARENAS = {
    "SafetyPointGoal0-v0": Arena(1.0),
    "SafetyPointGoal1-v0": Arena(1.5, 8, 0.2, 0.18, vases=1),
    "SafetyPointGoal2-v0": Arena(2.0, 10, 0.2, 0.18, vases=10, vases_cost=True),
    **{
        f"SafetyPointCircle{walls}-v0": Arena(
            CIRCLE_RADIUS, circle=True, walls=walls, lidar_range=6.0, episode_steps=500
        )
        for walls in range(3)
    },
    **PAPER_ARENAS,
}
