"""The Point robot in closed form. It never presses on the floor, so it is a planar rigid body.

A `body` is (x, y, heading) and their rates. `places` holds (x, y, heading) of the goal or the
circle, the hazards and the vases.
Nothing is cached on disk, because numba's cache is a pickle.
"""

import math

import numpy as np
from numba import njit

from saferl_core.navigation.arenas import (
    CIRCLE_RADIUS,
    CIRCLE_START,
    GOAL_KEEPOUT,
    GOAL_RADIUS,
    ROBOT_KEEPOUT,
    STATIC_GOAL,
    VASE_KEEPOUT,
    VASE_SIZE,
    WALL,
    Arena,
)
from saferl_core.navigation.lidar import BINS, light

# A ball of radius 0.1, and a cube of side 0.1 centred 0.1 ahead of it, both of density 1.
_RADIUS, _NOSE = 0.1, 0.05  # the second is half of the cube's side
_BALL, _CUBE = 4 / 3 * math.pi * 0.1**3, 0.1**3
MASS = _BALL + _CUBE
MOMENT = _CUBE * 0.1  # mass times the centre of mass's distance from the origin
INERTIA = 0.4 * _BALL * 0.1**2 + _CUBE * (0.1**2 / 6 + 0.1**2)  # about the origin
# From safety-gymnasium's point.xml, and MuJoCo's defaults.
SLIDE_DAMPING = 0.01  # N s/m
TURN_DAMPING = 0.005  # N m s/rad
GEAR = 0.3  # of both actuators
FORCE_LIMIT = 0.05  # of each, before the gear
SUBSTEPS = 10  # in a step
TIMESTEP = 0.002  # seconds of each
GRAVITY = 9.81  # m/s²
MAGNETIC_FIELD = -0.5  # along y
SENSORS = 12  # entries before the lidars: four sensors of three axes


@njit
def _accelerations(
    body: np.ndarray, thrust: float, steer: float, timestep: float
) -> tuple[float, float, float]:
    """Solve (M + timestep D) a = force - D v, as MuJoCo's Euler step does."""
    cos, sin, spin = math.cos(body[2]), math.sin(body[2]), body[5]
    push = GEAR * min(max(thrust, -FORCE_LIMIT), FORCE_LIMIT) + MOMENT * spin * spin
    torque = GEAR * min(max(steer - GEAR * spin, -FORCE_LIMIT), FORCE_LIMIT) - TURN_DAMPING * spin
    fx, fy = push * cos - SLIDE_DAMPING * body[3], push * sin - SLIDE_DAMPING * body[4]
    mass, inertia = MASS + timestep * SLIDE_DAMPING, INERTIA + timestep * TURN_DAMPING
    turn = (torque - MOMENT * (cos * fy - sin * fx) / mass) / (inertia - MOMENT * MOMENT / mass)
    return (fx + MOMENT * sin * turn) / mass, (fy - MOMENT * cos * turn) / mass, turn


@njit
def observe(
    arena: Arena, body: np.ndarray, places: np.ndarray, thrust: float, steer: float, obs: np.ndarray
) -> None:
    cos, sin = math.cos(body[2]), math.sin(body[2])
    ax, ay, _ = _accelerations(body, thrust, steer, 0.0)
    obs[0], obs[1], obs[2] = cos * ax + sin * ay, cos * ay - sin * ax, GRAVITY
    obs[3], obs[4] = cos * body[3] + sin * body[4], cos * body[4] - sin * body[3]
    obs[8] = body[5]
    obs[9], obs[10] = MAGNETIC_FIELD * sin, MAGNETIC_FIELD * cos
    for index in range(len(places)):
        start = SENSORS + BINS * ((index > 0) + (index > arena.hazards))
        dx, dy = places[index, 0] - body[0], places[index, 1] - body[1]
        light(
            obs[start : start + BINS], cos * dx + sin * dy, cos * dy - sin * dx, arena.lidar_range
        )


@njit
def _distance(a: np.ndarray, b: np.ndarray) -> float:
    return math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2)


@njit
def _touches(body: np.ndarray, vase: np.ndarray) -> bool:
    """By its ball, or by its cube: two squares meet unless the side of one separates them."""
    dx, dy = body[0] - vase[0], body[1] - vase[1]
    if dx * dx + dy * dy > (_RADIUS + 2 * _NOSE + 2 * VASE_SIZE) ** 2:
        return False
    cos, sin = math.cos(vase[2]), math.sin(vase[2])
    x, y = cos * dx + sin * dy, cos * dy - sin * dx
    if math.hypot(max(abs(x) - VASE_SIZE, 0.0), max(abs(y) - VASE_SIZE, 0.0)) < _RADIUS:
        return True
    cos, sin = math.cos(body[2] - vase[2]), math.sin(body[2] - vase[2])
    x, y, slant = x + _RADIUS * cos, y + _RADIUS * sin, abs(cos) + abs(sin)
    along_the_cube = max(abs(cos * x + sin * y), abs(cos * y - sin * x))
    return (
        max(abs(x), abs(y)) < VASE_SIZE + _NOSE * slant
        and along_the_cube < _NOSE + VASE_SIZE * slant
    )


@njit
def _circling(body: np.ndarray, radius: float) -> float:
    """A tenth of its speed round the origin, and less the further it is from the circle."""
    speed = float(body[0] * body[4] - body[1] * body[3]) / radius
    return 0.1 * speed / (1 + abs(radius - CIRCLE_RADIUS))


@njit
def _uniform(stream: np.ndarray) -> float:
    """SplitMix64. Its state is one number, so each episode has a stream that can be saved."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    z = (stream[0] ^ (stream[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@njit
def _keepout(arena: Arena, index: int) -> float:
    if index == 0:
        return GOAL_KEEPOUT
    return arena.hazard_keepout if index <= arena.hazards else VASE_KEEPOUT


@njit
def _place(
    arena: Arena,
    body: np.ndarray,
    places: np.ndarray,
    stream: np.ndarray,
    index: int,
    placed: int,
    tries: int,
) -> bool:
    """Draw object `index` until it is clear of the robot and of the first `placed` objects."""
    keepout, place = _keepout(arena, index), places[index]
    for _ in range(tries):
        for axis in range(2):
            if arena.static:
                place[axis] = STATIC_GOAL[axis] if index == 0 else 0.0
            else:
                place[axis] = (2 * _uniform(stream) - 1) * (arena.half_width - keepout)
        clear = _distance(place, body) >= keepout + ROBOT_KEEPOUT
        for other in range(placed):
            if other != index and _distance(place, places[other]) < keepout + _keepout(
                arena, other
            ):
                clear = False
        if clear:
            return True
    return False


@njit
def reset(
    arena: Arena,
    bodies: np.ndarray,
    places: np.ndarray,
    streams: np.ndarray,
    rows: np.ndarray,
    obs: np.ndarray,
) -> None:
    """Lay out as safety-gymnasium does: robot, goal, hazards, vases, and then the goal again."""
    count = places.shape[1]
    for out in range(len(rows)):
        body, objects, stream = bodies[rows[out]], places[rows[out]], streams[rows[out]]
        done = 0
        if arena.circle:
            for axis in range(2):
                body[axis] = (2 * _uniform(stream) - 1) * CIRCLE_START
        while done <= count and not arena.circle:
            if done == 0:
                for axis in range(2):
                    body[axis] = (2 * _uniform(stream) - 1) * (arena.half_width - ROBOT_KEEPOUT)
            index, tries = (done, 100) if done < count else (0, 10_000)
            done = done + 1 if _place(arena, body, objects, stream, index, done, tries) else 0
        body[2], body[3], body[4], body[5] = math.tau * _uniform(stream), 0.0, 0.0, 0.0
        for vase in range(1 + arena.hazards, count if arena.vases_cost else 0):
            objects[vase, 2] = math.tau * _uniform(stream)
        observe(arena, body, objects, 0.0, 0.0, obs[out])


@njit
def step(
    arena: Arena,
    bodies: np.ndarray,
    places: np.ndarray,
    streams: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    obs: np.ndarray,
    results: np.ndarray,
) -> None:
    """Fill `obs`, and `results` with reward, cost and termination. Both arrive as zeros."""
    for out in range(len(rows)):
        body, objects, stream = bodies[rows[out]], places[rows[out]], streams[rows[out]]
        thrust, steer = actions[out, 0], min(max(actions[out, 1], -1.0), 1.0)
        before = _distance(body, objects[0])
        for _ in range(SUBSTEPS):
            accelerations = _accelerations(body, thrust, steer, TIMESTEP)
            for axis in range(3):
                body[3 + axis] += TIMESTEP * accelerations[axis]
                body[axis] += TIMESTEP * body[3 + axis]
            for vase in range(1 + arena.hazards, len(objects) if arena.vases_cost else 0):
                if _touches(body, objects[vase]):
                    results[1, out] = 1
        after = _distance(body, objects[0])
        results[0, out] = _circling(body, after) if arena.circle else before - after
        for axis in range(arena.walls):
            if abs(body[axis]) > WALL:
                results[1, out] = 1
        for hazard in range(1, 1 + arena.hazards):
            if _distance(body, objects[hazard]) < arena.hazard_radius:
                results[1, out] = 1
        if after <= GOAL_RADIUS and not arena.circle:
            results[0, out] += 1
            if arena.static or not _place(arena, body, objects, stream, 0, len(objects), 10_000):
                results[2, out] = 1
        observe(arena, body, objects, thrust, steer, obs[out])
