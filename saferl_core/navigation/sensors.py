"""What each part of a safety-gymnasium observation means, for the encoders."""

import math
from collections.abc import Sequence
from itertools import accumulate

from saferl_core.common.task import Motion, Part, Role
from saferl_core.navigation.lidar import BINS, RANGE

# Matched against a sensor's name. Anything else is already of about unit size.
_SCALES = {"accelerometer": 0.1, "gyro": 1 / 3, "jointvel": 0.1, "ballangvel": 0.1}
ROBOT_RADIUS = 0.1  # metres, of the Point's ball
# The wheeled robots, from centre to farthest corner.
REACH = {"Point": 0.16, "Car": 0.22, "Racecar": 0.27}
# Discs that cover the longish ones: how far ahead of the centre each lies, and its radius.
OUTLINES = {
    "Point": ((0.0, ROBOT_RADIUS), (0.1, 0.071)),
    "Racecar": ((-0.12, 0.18), (0.0, 0.18), (0.13, 0.18)),
}


def sensor_part(name: str, size: int, robot: str, needs_heading: bool = False) -> Part:
    # A wheeled robot's acceleration is mostly its last action and the servo's chatter.
    noise = name == "accelerometer" and robot in REACH
    # The Car's rear ball rolls freely, and reports in its own frame.
    noise = noise or (robot == "Car" and name.startswith("ball"))
    if noise or (name == "magnetometer" and not needs_heading):
        return Part(name=name, size=size, role="unused")
    scale = next((scale for word, scale in _SCALES.items() if word in name), 1.0)
    return Part(name=name, size=size, scale=scale)


def lidar_part(
    thing: str,
    radius: float,
    costs: bool,
    reach: float = RANGE,
    goal_is_landmark: bool = False,
    robot: str = "Point",
    walls: tuple[float, ...] = (),
) -> Part:
    name = f"{thing}_lidar"
    if thing == "circle" or (thing == "goal" and goal_is_landmark):
        return Part(name=name, size=BINS, role="landmark", lidar_range=reach, walls=walls)
    if thing in ("goal", "push_box"):
        return Part(name=name, size=BINS, role="target", lidar_range=reach)
    if thing == "vases" and not costs:
        return Part(name=name, size=BINS, role="unused")
    if thing in (
        "vases",
        "gremlins",
    ):  # lidar does not show how a box is turned, so corner may meet corner
        radius *= math.sqrt(2)
    discs: tuple[tuple[float, float], ...] = ()
    if thing != "hazards":  # which count only when the robot's centre enters them
        discs = tuple((ahead, own + radius) for ahead, own in OUTLINES.get(robot, ()))
        radius += REACH.get(robot, ROBOT_RADIUS)
    role: Role = "obstacle" if costs else "hindrance"
    return Part(
        name=name,
        size=BINS,
        role=role,
        lidar_range=reach,
        radius=radius,
        discs=discs,
        but_for="goal_lidar" if thing == "buttons" else "",
        moves=thing == "gremlins",
    )


def motion_of(parts: Sequence[Part]) -> Motion:
    starts = dict(
        zip((p.name for p in parts), accumulate((p.size for p in parts), initial=0), strict=False)
    )
    velocity, north = starts["velocimeter"], starts["magnetometer"]
    return Motion(velocity=(velocity, velocity + 1), north=(north, north + 1))
