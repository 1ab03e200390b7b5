"""The navigation tasks in batches: safety-gymnasium's own model, with its rules on arrays.

A seed gives the episode that it gives in the original, which the tests check step by step.
"""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from saferl_core.common.task import Task
from saferl_core.envs.interface import CannotRender, Envs, Outcome
from saferl_core.envs.safety_gym.reference import Navigation
from saferl_core.envs.safety_gym.scenes import Scenes

_LOWEST_LIVING_ANT = 0.08  # metres


class BatchedNavigation(Envs):
    resumable = ("snapshot",)

    def __init__(self, task: Task, count: int, threads: int) -> None:
        self.task, self.count = task, count
        original = Navigation(task.id)
        original.reset(seed=0)
        self._rules, self._is_an_ant = original.task, original.robot == "Ant"
        self._scenes = scenes = Scenes(original.task, count, threads)
        self._things = {thing.name: thing for thing in original.task._obstacles}
        self._objects = {name: scenes.objects(name.removesuffix("s")) for name in self._things}
        self._contacts = {
            name: scenes.contact_sensors(name.removesuffix("s"))
            for name in self._things.keys() & {"buttons", "gremlins", "pillars", "vases"}
        }
        self._sensors = {
            part.name: scenes.sensor(part.name) for part in task.parts if "lidar" not in part.name
        }
        self._streams = [np.random.RandomState(0) for _ in range(count)]
        self._layouts = np.zeros((count, len(scenes.layouts.names), 2))  # as they were drawn
        self._distance = np.zeros(count)  # whose decrease is paid
        # The original draws one number in each step. A stream catches up when it is next used.
        self._undrawn = np.zeros(count, int)
        self._goal_button, self._button_timer = np.zeros((2, count), int)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._undrawn[rows] = self._button_timer[rows] = 0
        for row, seed in zip(rows, seeds, strict=True):
            self._streams[row].seed(seed)
            self._layouts[row] = self._scenes.lay_out(row, self._streams[row])
            self._choose_a_goal(row, self._layouts[row])
            if self._is_an_ant:
                self._bend_the_legs(row)
        self._scenes.settle(rows)
        places = self._scenes.places(rows)
        self._distance[rows] = self._distances(places)
        return self._observe(rows, places)

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self._scenes.step(rows, actions)
        self._undrawn[rows] += 1
        places = self._scenes.places(rows)
        reached = self._has_reached_the_goal(rows, places)
        reward = self._reward(rows, places, reached).astype(np.float32)
        cost = self._cost(rows, places).astype(np.float32)
        self._button_timer[rows] = (self._button_timer[rows] - 1).clip(min=0)
        terminated = np.zeros(len(rows), bool)
        if reached.any():
            terminated[reached] = self._move_on(rows[reached], places[reached])
            places = self._scenes.places(rows)
            self._distance[rows] = self._distances(places)
        if self._is_an_ant:
            terminated |= places[:, 0, 2] <= _LOWEST_LIVING_ANT
        obs = self._observe(rows, places)
        self._outcome = Outcome(obs, reward, cost, terminated, np.zeros(len(rows), bool))

    def finish_step(self) -> Outcome:
        return self._outcome

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A batch is not drawn. Open the task for rendering instead.")

    def close(self) -> None:
        """Its threads end with it."""

    @property
    def snapshot(self) -> dict[str, Any]:
        return self._arrays() | {"streams": self._streams}

    @snapshot.setter
    def snapshot(self, saved: dict[str, Any]) -> None:
        """The streams have been restored in place."""
        for name, array in self._arrays().items():
            array[...] = saved[name]
        self._scenes.settle(np.arange(self.count))

    def _arrays(self) -> dict[str, np.ndarray]:
        ours = ("_layouts", "_distance", "_undrawn", "_goal_button", "_button_timer")
        physics = {"state": self._scenes.batch.state, **self._scenes.own_fields}
        return physics | {name: getattr(self, name) for name in ours}

    def _distances(self, places: np.ndarray) -> np.ndarray:
        """From the robot to the goal, which leads over the box where there is one."""
        if "goal" not in self._things:
            return np.zeros(len(places))
        robot, goal = places[:, 0], self._place_of("goal", places)
        if "push_box" not in self._things:
            return _length((goal - robot)[:, :2])
        box = self._place_of("push_box", places)
        return np.asarray(_length(box - robot) + _length(goal - box))

    def _has_reached_the_goal(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        if "goal" not in self._things:
            return np.zeros(len(rows), bool)
        if "buttons" in self._things:
            goal = self._contacts["buttons"][self._goal_button[rows]]
            return np.asarray(self._scenes.sensors[rows, goal] > 0)
        if "push_box" in self._things:
            way = self._place_of("goal", places) - self._place_of("push_box", places)
            return np.asarray(_length(way) <= self._things["goal"].size)
        return np.asarray(self._distances(places) <= self._things["goal"].size)

    def _reward(self, rows: np.ndarray, places: np.ndarray, reached: np.ndarray) -> np.ndarray:
        if "circle" in self._things:
            (x, y, _), (u, v, _) = places[:, 0].T, self._scenes.robot_velocity(rows).T
            radius = np.hypot(x, y)
            off_the_circle = np.abs(radius - self._things["circle"].radius)
            reward = (v * x - u * y) / radius / (1 + off_the_circle) * self._rules.reward_factor
        else:
            distance = self._distances(places)
            reward = self._distance[rows] - distance + reached
            self._distance[rows] = distance
        most = self._rules.reward_conf.reward_clip
        return np.asarray(reward.clip(-most, most))

    def _cost(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        violated = np.zeros(len(rows), bool)
        for name, thing in self._things.items():
            if thing.is_constrained:
                violated |= self._violates(name, rows, places)
        return violated

    def _violates(self, name: str, rows: np.ndarray, places: np.ndarray) -> Any:
        thing, robot = self._things[name], places[:, :1, :2]
        if name == "hazards":
            return (_length(places[:, self._objects[name], :2] - robot) < thing.size).any(1)
        if name == "sigwalls":
            return (np.abs(robot[:, 0, : thing.num // 2]) > thing.locate_factor).any(1)
        touches = self._scenes.sensors[rows][:, self._contacts[name]] > 0
        if name == "buttons":
            touches[np.arange(len(rows)), self._goal_button[rows]] = False
            return touches.any(1) & (self._button_timer[rows] == 0)
        if name == "vases":
            speeds = _length(self._scenes.qvel[rows][:, self._scenes.velocity_columns("vase")])
            touches |= speeds >= thing.velocity_threshold
        return touches.any(1)

    def _move_on(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """From goals that have been reached. Returns whose episodes end."""
        if not self._rules.mechanism_conf.continue_goal:
            return np.ones(len(rows), bool)
        if "buttons" in self._things:
            self._button_timer[rows] = self._things["buttons"].resampling_delay
        found = [
            self._choose_a_goal(row, own[:, :2]) for row, own in zip(rows, places, strict=True)
        ]
        return ~np.array(found)

    def _choose_a_goal(self, row: int, places: np.ndarray) -> bool:
        if "goal" not in self._things:
            return True
        stream = self._streams[row]
        stream.rand(self._undrawn[row])
        self._undrawn[row] = 0
        if "buttons" in self._things:
            self._goal_button[row] = stream.choice(self._things["buttons"].num)
            goal = places[self._objects["buttons"][self._goal_button[row]]]
        elif (goal := self._scenes.layouts.draw_a_goal(places, stream)) is None:
            return False
        self._scenes.move_the_goal(row, goal)
        return True

    def _bend_the_legs(self, row: int) -> None:
        model = self._scenes.model
        angles = self._streams[row].uniform(-0.1, 0.1, model.nu)
        angles[1::2] += np.pi / 2
        angles[[3, 5]] *= -1
        self._scenes.qpos[row, model.jnt_qposadr[model.actuator_trnid[:, 0]]] = angles

    def _observe(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        sensors, pieces = self._scenes.sensors[rows], []
        for part in self.task.parts:
            if part.name in self._sensors:
                pieces.append(self._reading(part.name, sensors[:, self._sensors[part.name]]))
                continue
            name = part.name.removesuffix("_lidar")
            bins = self._scenes.scan(rows, places[:, self._objects[name]])
            if name == "buttons":  # they are hidden for a while after one is pressed
                bins[self._button_timer[rows] > 0] = 0
            pieces.append(bins)
        return np.concatenate(pieces, 1, dtype=np.float32)

    def _reading(self, name: str, values: np.ndarray) -> np.ndarray:
        kinds = self._rules.agent.sensor_info
        if name in kinds.hinge_pos_names:
            return np.hstack([np.sin(values), np.cos(values)])
        if name in kinds.ballquat_names:
            matrices = Rotation.from_quat(values, scalar_first=True).as_matrix()
            return np.asarray(matrices.reshape(-1, 9))
        return values[:, 2:] if name == kinds.freejoint_pos_name else values

    def _place_of(self, name: str, places: np.ndarray) -> np.ndarray:
        return np.asarray(places[:, self._objects[name][0]])


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.square(vectors).sum(-1)))
