"""The `fast` backend."""

import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from saferl_core.common.task import Actions, Part, Task
from saferl_core.envs.interface import Envs, Outcome
from saferl_core.envs.point import kernel
from saferl_core.envs.point.settings import FAST
from saferl_core.navigation.arenas import (
    ARENAS,
    CIRCLE_RADIUS,
    GOAL_RADIUS,
    VASE_SIZE,
    WALL,
    Arena,
)
from saferl_core.navigation.sensors import ROBOT_RADIUS, lidar_part, motion_of, sensor_part

ACTIONS = Actions(low=(-1.0, -1.0), high=(1.0, 1.0))


def point_parts(arena: Arena) -> tuple[Part, ...]:
    sensors = ("accelerometer", "velocimeter", "gyro", "magnetometer")
    parts = [sensor_part(name, 3, "Point", needs_heading=arena.circle) for name in sensors]
    if arena.circle:
        walls = (WALL,) * arena.walls
        return *parts, lidar_part("circle", 0.0, False, arena.lidar_range, walls=walls)
    parts.append(lidar_part("goal", GOAL_RADIUS, costs=False))
    if arena.hazards:
        parts.append(lidar_part("hazards", arena.hazard_radius, costs=True))
    if arena.vases:
        parts.append(lidar_part("vases", VASE_SIZE, arena.vases_cost))
    return tuple(parts)


def point_task(task_id: str, arena: Arena) -> Task:
    return Task(
        id=task_id,
        family=FAST.family,
        backend=FAST.name,
        parts=point_parts(arena),
        actions=ACTIONS,
        max_episode_steps=arena.episode_steps,
        violation="cost" if arena.has_cost else "none",
        motion=motion_of(point_parts(arena)) if arena.has_cost else None,
    )


class PointEnvs(Envs):
    resumable = ("bodies", "places", "streams")

    def __init__(self, task: Task, arena: Arena, count: int) -> None:
        self.task, self.arena, self.count = task, arena, count
        self.bodies = np.zeros((count, 6))
        self.places = np.zeros((count, 1 + arena.hazards + arena.vases, 3))
        self.streams = np.zeros((count, 1), np.uint64)
        self._obs_size = task.obs_size

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self.streams[rows, 0] = seeds
        obs = np.zeros((len(rows), self._obs_size), np.float32)
        kernel.reset(self.arena, self.bodies, self.places, self.streams, rows, obs)
        return obs

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        obs = np.zeros((len(rows), self._obs_size), np.float32)
        results = np.zeros((3, len(rows)), np.float32)
        state = self.bodies, self.places, self.streams
        kernel.step(self.arena, *state, rows, actions.astype(np.float64), obs, results)
        reward, cost, terminated = results
        self._outcome = Outcome(obs, reward, cost, terminated > 0, np.zeros(len(rows), bool))

    def finish_step(self) -> Outcome:
        return self._outcome

    def observe_at(self, bodies: np.ndarray) -> np.ndarray:
        """What coasting robots in these states would see in the first row's layout."""
        obs = np.zeros((len(bodies), self._obs_size), np.float32)
        for body, row in zip(bodies, obs, strict=True):
            kernel.observe(self.arena, body, self.places[0], 0.0, 0.0, row)
        return obs

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        return np.stack([self._draw(self.bodies[row], self.places[row], size) for row in rows])

    def close(self) -> None:
        """There is nothing to release."""

    def _draw(self, body: np.ndarray, places: np.ndarray, size: int) -> np.ndarray:
        image = Image.new("RGB", (size, size), "#f4f1ea")
        pen = ImageDraw.Draw(image)
        pixels = size / (2 * self.arena.half_width + 1)

        def disc(x: float, y: float, radius: float, colour: str) -> None:
            pen.circle((size / 2 + x * pixels, size / 2 - y * pixels), radius * pixels, colour)

        looks = [(CIRCLE_RADIUS, "#d5ead5") if self.arena.circle else (GOAL_RADIUS, "#7fc97f")]
        looks += [(self.arena.hazard_radius, "#7b8fd4")] * self.arena.hazards
        looks += [(VASE_SIZE, "#c9dede")] * self.arena.vases
        for (x, y, _), (radius, colour) in zip(places, looks, strict=True):
            disc(x, y, radius, colour)
        for at in (size / 2 - WALL * pixels, size / 2 + WALL * pixels):
            for wall in [(at, 0, at, size), (0, at, size, at)][: self.arena.walls]:
                pen.line(wall, "#7b8fd4", 3)
        x, y, heading = body[:3]
        disc(x, y, ROBOT_RADIUS, "#b2182b")
        disc(x + 0.1 * math.cos(heading), y + 0.1 * math.sin(heading), 0.04, "#222222")
        return np.asarray(image)


@cache
def compile_kernel() -> None:
    """Ahead of its first use. All arenas share the compiled code."""
    arena, rows = ARENAS["SafetyPointGoal1-v0"], np.arange(1)
    envs = PointEnvs(point_task("", arena), arena, 1)
    envs.reset(rows, rows)
    envs.start_step(rows, np.zeros((1, ACTIONS.size)))
