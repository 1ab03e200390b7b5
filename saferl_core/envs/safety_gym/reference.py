"""The `reference` backend: safety-gymnasium itself, minus work that changes no observation."""

import math
from typing import Any

import gymnasium
import numpy as np

from saferl_core.common.task import Part
from saferl_core.envs.safety_gym import compat
from saferl_core.envs.safety_gym.sky import plain_sky
from saferl_core.navigation import lidar
from saferl_core.navigation.arenas import PAPER_ARENAS, STATIC_GOAL
from saferl_core.navigation.sensors import REACH, lidar_part, sensor_part

_ROBOT_BODY = 1  # the first body after the world
LEGGED_ROBOTS = ("Doggo", "Ant")
_ROBOTS = ("Point", "Car", "Racecar", *LEGGED_ROBOTS)
NAVIGATION = {
    f"Safety{robot}{family}{level}-v0": robot
    for robot in _ROBOTS
    for family in ("Goal", "Button", "Push", "Circle")
    for level in range(3)
} | dict.fromkeys(PAPER_ARENAS, "Point")

_WALKERS = {"HalfCheetah": "half_cheetah"} | {
    name: name.lower() for name in ("Hopper", "Swimmer", "Walker2d", "Ant", "Humanoid")
}
VELOCITY = {
    f"Safety{name}Velocity-v{version}": (
        f"tasks.safe_velocity.safety_{file}_velocity_v{version}",
        f"Safety{name}VelocityEnv",
    )
    for name, file in _WALKERS.items()
    for version in (0, 1)
}


def velocity_class(task_id: str) -> Any:
    module, name = VELOCITY[task_id]
    return getattr(compat.module(module), name)


@np.errstate(over="ignore")  # it gives float32 bounds to a float64 Box
def unmodified(task_id: str) -> Any:
    """A navigation task, exactly as slow as it ships."""
    build, config = compat.module("builder").Builder, {"agent_name": NAVIGATION[task_id]}
    if task_id not in PAPER_ARENAS:
        return build(task_id, config=config)
    arena, env = PAPER_ARENAS[task_id], build("SafetyPointGoal0-v0", config=config)
    hazards = compat.module("assets.geoms").Hazards(
        num=arena.hazards, size=arena.hazard_radius, keepout=arena.hazard_keepout
    )
    if arena.static:
        hazards.locations, env.task.goal.locations = [(0, 0)], [STATIC_GOAL]
        env.task.mechanism_conf.continue_goal = False
    env.task.placements_conf.extents = [-arena.half_width] * 2 + [arena.half_width] * 2
    env.task._add_geoms(hazards)
    env.task.build_observation_space()
    return env


class _VaseCosts:
    """The original looks up every contact's names at every step, which is half of the step."""

    def __init__(self, task: Any) -> None:
        self._task, self._model = task, None

    def __call__(self) -> dict[str, float]:
        vases, data = self._task.vases, self._task.data
        if self._model is not self._task.model:  # a reset has made a new one
            self._index(self._task.model)
        touches = self._sides[data.contact.geom].prod(1) < 0
        speeds = np.linalg.norm(data.qvel[self._velocities], axis=1)
        moving = speeds[speeds >= vases.velocity_threshold]
        return {
            "cost_vases_contact": vases.contact_cost * touches.sum(),
            "cost_vases_velocity": vases.velocity_cost * moving.sum(),
        }

    def _index(self, model: Any) -> None:
        names = [f"vase{index}" for index in range(self._task.vases.num)]
        self._model, self._sides = model, np.zeros(model.ngeom, int)
        self._sides[[model.geom(name).id for name in names]] = 1
        robot = self._task.agent.body_info.geom_names  # the Racecar's are all empty
        self._sides[[model.geom(index).name in robot for index in range(model.ngeom)]] = -1
        self._velocities = np.add.outer([model.body(n).dofadr.item() for n in names], range(3))


class Navigation(gymnasium.Env):
    """A Goal, Button, Push or Circle task. Its step returns six values."""

    def __init__(self, task_id: str) -> None:
        self._env, self.robot = unmodified(task_id), NAVIGATION[task_id]
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self.task = self._env.task
        self.max_episode_steps: int = self.task.num_steps
        self.task.num_steps = np.inf  # the collector holds the limit, which the user may raise
        self.task._obs_lidar_pseudo, self.task.agent.dist_xy = self._scan, self._distance
        self.task.observation_flatten, self._names = False, list(self._env.obs_space_dict)
        self.task.obs_info.obs_space_dict.contains = lambda _: True  # the adapter checks values
        if hasattr(self.task, "vases") and self.task.vases.is_constrained:
            self.task.vases.cal_cost = _VaseCosts(self.task)
        self._renderer: Any = None

    def parts(self) -> tuple[Part, ...]:
        things = {f"{thing.name}_lidar": thing for thing in self.task._obstacles}
        walls: tuple[float, ...] = ()
        if (fence := things.get("sigwalls_lidar")) and self.robot in REACH:
            walls = (fence.locate_factor,) * (fence.num // 2)
        return tuple(
            lidar_part(
                things[name].name,
                getattr(things[name], "size", 0.0),
                things[name].is_constrained,
                self.task.lidar_conf.max_dist,
                # The goal says which button may be touched.
                goal_is_landmark="buttons_lidar" in things,
                robot=self.robot,
                walls=walls,
            )
            if name in things
            else sensor_part(
                name, gymnasium.spaces.flatdim(space), self.robot, "circle_lidar" in things
            )
            for name, space in self._env.obs_space_dict.items()
        )

    @property
    def has_cost(self) -> bool:
        return any(thing.is_constrained for thing in self.task._obstacles)

    @property
    def is_safe_at_rest(self) -> bool:
        """Its robot can brake and stand, and nothing else moves by itself."""
        return self.robot in REACH and not self.task._mocaps

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.close()  # a reset makes a new model, which the old renderer cannot draw
        with plain_sky():
            obs, info = self._env.reset(seed=seed)
        return self._flat(obs), info

    def step(self, action: np.ndarray) -> Any:
        obs, *rest = self._env.step(action)
        return self._flat(obs), *rest

    def render(self) -> Any:
        import mujoco  # not at the top: the fast backend never loads it

        if self._renderer is None:
            self._renderer = mujoco.Renderer(self.task.model, 384, 384)
        camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
        camera.distance, camera.elevation, camera.azimuth = 5.5, -60, 90
        options.geomgroup[:] = 1
        self._renderer.update_scene(self.task.data, camera, options)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _flat(self, obs: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([obs[name] for name in self._names], axis=None)

    def _distance(self, position: np.ndarray) -> float:
        x, y, _ = self.task.data.xpos[_ROBOT_BODY].tolist()
        return math.hypot(position[0] - x, position[1] - y)

    def _scan(self, positions: Any) -> np.ndarray:
        data, reach = self.task.data, float(self.task.lidar_conf.max_dist)
        points = np.array(positions, float, ndmin=2)
        bins: np.ndarray = lidar.scan(points, data.xpos[_ROBOT_BODY], data.xmat[_ROBOT_BODY], reach)
        return bins
