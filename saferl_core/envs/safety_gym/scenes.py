"""One of safety-gymnasium's MuJoCo models, many times over, each with a layout of its own."""

import math
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from saferl_core.envs.safety_gym.layouts import Layouts
from saferl_core.navigation import lidar

_ROBOT = 1  # the first body after the world
_SUBSTEPS = 10
_SOLID = ("button", "gremlin", "pillar", "vase")  # whose contacts with the robot may count
_FIXED = ("circle", "sigwall")  # they lie alike in every layout
_VELOCITY = "robot velocity"
_WITH_SENSORS = mujoco.mjtStage.mjSTAGE_ACC.value


class Scenes:
    """`rows` always ascend. Objects are named as in the original: `hazard0`, `goal`, `agent`."""

    def __init__(self, task: Any, count: int, threads: int) -> None:
        """`task` is safety-gymnasium's own, after a reset."""
        self._task, self.layouts = task, Layouts(task)
        self._bodies = [_body_of(name) for name in self.layouts.names]
        self.model = model = _with_sensors(task.world.xml_string, self._bodies)
        self.batch = batch = Batch(model, count, min(threads, count), persistent=True)
        self._body_ids = np.array([model.body(name).id for name in self._bodies])
        self.qpos, self.qvel = batch.bind("qpos"), batch.bind("qvel")
        self.sensors = batch.bind("sensordata")
        self._xpos, self._xmat = batch.bind("xpos"), batch.bind("xmat")
        self._ctrl, self._time = batch.bind("ctrl"), batch.bind("time")
        self._mocap_pos = batch.bind("mocap_pos") if model.nmocap else None
        # What differs between the layouts' models.
        fields = ["body_pos", "body_quat", *(["eq_data"] if model.nmocap else [])]
        self.own_fields = {name: batch.expand(name) for name in fields}

    def objects(self, kind: str) -> np.ndarray:
        """Their places in a layout, such as those of `hazard`."""
        return np.flatnonzero([name.rstrip("0123456789") == kind for name in self.layouts.names])

    def sensor(self, name: str) -> np.ndarray:
        """Its columns of `sensors`."""
        sensor = self.model.sensor(name)
        return np.arange(sensor.dim[0]) + int(sensor.adr[0])

    def contact_sensors(self, kind: str) -> np.ndarray:
        """For each such object, the column that counts its contacts with the robot."""
        names = [_contact_sensor(self._bodies[index]) for index in self.objects(kind)]
        return np.array([self.sensor(name)[0] for name in names], int)

    def velocity_columns(self, kind: str) -> np.ndarray:
        """[objects, 3], of `qvel`."""
        starts = self.model.body_dofadr[self._body_ids[self.objects(kind)]]
        return np.asarray(np.add.outer(starts, np.arange(3)))

    def robot_velocity(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.sensors[rows][:, self.sensor(_VELOCITY)])

    def places(self, rows: np.ndarray) -> np.ndarray:
        """[rows, objects, 3]. The robot is the first."""
        places = self._xpos[rows][:, self._body_ids]
        if (goal := self.layouts.goal) is not None:  # it may have moved since the last step
            places[:, goal] = self.own_fields["body_pos"][rows, self._body_ids[goal]]
        return np.asarray(places)

    def scan(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The lidar's readings of objects at these `places` [rows, objects, 3]."""
        origins, rotations = self._xpos[rows, _ROBOT], self._xmat[rows, _ROBOT]
        reach = float(self._task.lidar_conf.max_dist)
        return np.asarray(lidar.scan_each(np.ascontiguousarray(places), origins, rotations, reach))

    def move_the_goal(self, row: int, place: np.ndarray) -> None:
        self.own_fields["body_pos"][row, self._body_ids[self.layouts.goal], :2] = place[:2]

    def lay_out(self, row: int, stream: np.random.RandomState) -> np.ndarray:
        """Returns the layout. Call `settle` before reading anything."""
        places = self.layouts.draw(stream)
        turns = stream.uniform(0, math.tau, len(places))
        self.batch.reset([row], stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        for name, body, place, turn in zip(
            self._bodies, self._body_ids, places, turns, strict=True
        ):
            if not name.startswith(_FIXED):
                self._place(row, name, body, place, turn)
        return places

    def settle(self, rows: np.ndarray) -> None:
        self.batch.forward(rows)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self._ctrl[rows] = actions.clip(*self.model.actuator_ctrlrange.T)
        if self._mocap_pos is None:
            self.batch.step(rows, _SUBSTEPS, _WITH_SENSORS)
            return
        gremlins, pull = self._task.gremlins, np.empty((len(rows), 1, 3))
        pull[..., 2] = gremlins.size
        for substep in range(_SUBSTEPS):  # each gremlin is welded to a point that goes round
            time = self._time[rows]
            pull[:, 0, 0] = np.sin(time) * gremlins.travel
            pull[:, 0, 1] = np.cos(time) * gremlins.travel
            self._mocap_pos[rows] = pull
            self.batch.step(rows, 1, _WITH_SENSORS if substep == _SUBSTEPS - 1 else 0)

    def _place(self, row: int, name: str, body: int, place: np.ndarray, turn: float) -> None:
        model = self.model
        position = [*place, model.body_pos[body, 2]]
        rotation = [math.cos(turn / 2), 0, 0, math.sin(turn / 2)]
        self.own_fields["body_pos"][row, body] = position
        self.own_fields["body_quat"][row, body] = rotation
        joint = model.body_jntadr[body]
        if joint >= 0 and model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            start = model.jnt_qposadr[joint]
            self.qpos[row, start : start + 7] = [*position, *rotation]
        if name.startswith("gremlin"):
            weld = model.equality(name.replace("obj", "mocap")).id
            self.own_fields["eq_data"][row, weld, 3:10] = [*position, *rotation]


def _body_of(name: str) -> str:
    return f"{name}obj" if name.startswith("gremlin") else name


def _contact_sensor(body: str) -> str:
    return f"contacts of {body}"


def _with_sensors(xml: str, bodies: list[str]) -> Any:
    """A batch shows no list of contacts, so sensors count them."""
    spec, kinds, things = mujoco.MjSpec.from_string(xml), mujoco.mjtSensor, mujoco.mjtObj
    robot = {"objtype": things.mjOBJ_XBODY, "objname": "agent"}  # with all that hangs on it
    spec.add_sensor(name=_VELOCITY, type=kinds.mjSENS_FRAMELINVEL, **robot)
    for body in bodies:
        if body.startswith(_SOLID):
            other = {"reftype": things.mjOBJ_BODY, "refname": body}
            only_the_count = [1, 0, 1]
            name, kind = _contact_sensor(body), kinds.mjSENS_CONTACT
            spec.add_sensor(name=name, type=kind, intprm=only_the_count, **robot, **other)
    return spec.compile()
