"""A wheeled robot among obstacles or between walls.

Only the robot's own motion is learned. Its kinematics, the lidar's formula and the obstacles' sizes
are given. Its scenery is imagined, moved by that motion and drawn as lidar, so it can try out a
crash that the robot has never come near.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions, TransitionsWithPast
from saferl_core.navigation.scenery import Scenery, scenery_of
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.safety.twin.dynamics import Dynamics
from saferl_core.safety.twin.parts import Constraints, Model, Region, TwinSpec
from saferl_core.safety.twin.regression import unexplained

_METRES = 0.4  # one unit of margin: about the Point's stopping distance
_LEAST_SIGHTINGS = 10  # steps towards or from an obstacle, whose median gives a step's length


def rover_spec(kind: str, task: Task, first: Transitions, members: int) -> TwinSpec:
    assert task.motion is not None
    columns, varies = task.columns(), first.obs.std(0) > 1e-5
    spans = [columns[part.name] for part in task.parts if part.role == "state"]
    state = [range(span.start, span.stop) for span in spans]
    others = [i for span in state if task.motion.north[0] not in span for i in span if varies[i]]
    entries = tuple(dict.fromkeys([*task.motion.velocity, *others]))
    scales = (_METRES,) * len(task.limit_names)
    return TwinSpec(kind=kind, task=task, members=members, entries=entries, scales=scales)


def _planar(pairs: Tensor) -> Tensor:
    return torch.complex(pairs[..., 0], pairs[..., 1])


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Points, as seen from a frame that has turned by `angle`."""
    cos, sin = angle.cos(), angle.sin()
    return (cos * x).addcmul(sin, y), (cos * y).addcmul(sin, x, value=-1)


class RoverModel(Model):
    """A state is the planar velocity, the other entries, and the scenery's x and then y, all in
    the robot's frame."""

    can_run_away = False  # its motors saturate
    seconds: Tensor  # of a step
    slip: Tensor  # 1 if velocity keeps its direction as the robot turns, and 0 if wheels grip

    def __init__(self, spec: TwinSpec) -> None:
        super().__init__(spec)
        self.outputs = [spec.task.entry_names[entry] for entry in spec.entries] + ["turn"]
        inputs = self.size + (1 + spec.task.history) * self.codec.size
        self.dynamics = Dynamics(inputs, len(self.outputs), spec.members, bends=False, sharp=True)
        self.scenery = scenery_of(spec.task)
        self._counts = [scenery.points for scenery in self.scenery]
        for name in ("seconds", "slip"):
            self.register_buffer(name, torch.zeros(()))

    def features(self) -> EncoderSpec:
        return EncoderSpec.for_task(self.task, "safety", normalize=False)

    def step(self, state: Tensor, actions: Tensor, noise: float) -> Tensor:
        entries, x, y = state.split([self.size, sum(self._counts), sum(self._counts)], 1)
        outputs = self.dynamics.forward(torch.cat([entries, actions], 1), noise)
        change, turn = outputs.split(self.size, 1)
        vx, vy, others = (entries + change).split([1, 1, self.size - 2], 1)
        travel_x, travel_y = (self.seconds * entries.add(change, alpha=0.5)[:, :2]).split(1, 1)
        places = _turned(x - travel_x, y - travel_y, turn)
        return torch.cat([*_turned(vx, vy, self.slip * turn), others, *places], 1)

    def observe(self, state: Tensor, others: Tensor | None = None) -> Tensor:
        """No gradient passes through the lidar, whose bins jump."""
        obs = super().observe(state, others)
        for scenery, x, y in self.points_of(state.detach()):
            scenery.draw(obs, x, y)
        return obs

    def points_of(self, state: Tensor) -> Iterator[tuple[Scenery, Tensor, Tensor]]:
        x, y = (axis.split(self._counts, 1) for axis in state[:, self.size :].chunk(2, 1))
        return zip(self.scenery, x, y, strict=True)

    def complete(self, readings: Tensor) -> Tensor:
        """The kinds take turns as the nearest threat."""
        velocity = _planar(readings)
        turn = torch.arange(len(readings), device=readings.device) % len(self.scenery)
        places = torch.cat([s.scatter(velocity, turn == n) for n, s in enumerate(self.scenery)], 1)
        return torch.cat([readings, places.real, places.imag], 1)

    def fit(self, steps: TransitionsWithPast, updates: int) -> None:
        before = self.readings_of(steps.obs)
        inputs = torch.cat([before, self.tensor(steps.action)], 1)
        errors = [unexplained(inputs, self._change(steps, s)[:, :2]).norm() for s in (0.0, 1.0)]
        self.slip.copy_(errors[1] < errors[0])
        velocity = _planar(before + self._change(steps, 1.0) / 2)
        self.seconds.fill_(self._step_seconds(steps, velocity))
        super().fit(steps, updates)

    def targets(self, steps: TransitionsWithPast) -> Tensor:
        return torch.column_stack([self._change(steps, self.slip.item()), self._turn(steps)])

    def limited_outputs(self) -> list[int]:
        return [0, 1]  # its velocity

    def _turn(self, steps: TransitionsWithPast) -> Tensor:
        assert self.task.motion is not None
        columns = list(self.task.motion.north)
        north, next_north = (
            _planar(self.tensor(o[:, columns])) for o in (steps.obs, steps.next_obs)
        )
        return (north / next_north).angle()

    def _change(self, steps: TransitionsWithPast, slip: float) -> Tensor:
        before, after = self.readings_of(steps.obs), self.readings_of(steps.next_obs)
        velocity = _turned(after[:, 0], after[:, 1], -slip * self._turn(steps))
        return torch.column_stack([*velocity, after[:, 2:]]) - before

    def _step_seconds(self, steps: TransitionsWithPast, velocity: Tensor) -> float:
        """From how fast the nearest obstacle comes closer, against the speed towards it."""
        lidar, bins = self.scenery[0].lidar, self.scenery[0].bins
        before, after = (self.tensor(obs[:, bins]) for obs in (steps.obs, steps.next_obs))
        reading, own = before.max(1)
        spill = before.gather(1, (own[:, None] + 1) % lidar.size)[:, 0] / reading.clamp(min=1e-6)
        bearing = (own + spill) * math.tau / lidar.size
        closing = velocity.real * bearing.cos() + velocity.imag * bearing.sin()
        gained = (after.amax(1) - reading) * lidar.lidar_range
        telling = (reading > 0) & (closing.abs() > closing.abs().median())
        if telling.sum() < _LEAST_SIGHTINGS:
            raise SaferlError("The first data never has an obstacle in sight. Try another seed.")
        return (gained / closing)[telling].median().item()


class Clearances(Constraints):
    def __init__(self, model: RoverModel) -> None:
        super().__init__()
        self._models = [model]  # in a list, so that its weights are not saved twice
        self.limit_of_edge = [n for n, kind in enumerate(model.scenery) for _ in range(kind.edges)]

    def margins(self, state: Tensor) -> Tensor:
        points = self._models[0].points_of(state)
        return torch.cat([kind.clearances(x, y) for kind, x, y in points], 1) / _METRES

    def margin_errors(self, imagined: Tensor, real: Tensor) -> Tensor:
        """The real scenery is not known, so this is how much further the robot went than its twin.
        One that is held up, as by a vase, is no nearer to a crash."""
        faster = _planar(real).abs() - _planar(imagined).abs()
        error = (self._models[0].seconds * faster.cumsum(0)).relu() / _METRES
        return error.unsqueeze(2).expand(-1, -1, len(self.limit_of_edge))


class BelowTopSpeed(Region):
    top_speed: Tensor

    def __init__(self, model: RoverModel) -> None:
        super().__init__()
        self.edge_names = ["the top speed"]
        self.register_buffer("radius", torch.zeros(model.size))
        self.register_buffer("top_speed", torch.zeros(()))

    def fit(self, coordinates: Tensor, curvature: Tensor, reach: float) -> None:
        self.top_speed.copy_((1 + reach / 2) * _planar(coordinates).abs().max())
        self.radius[:2] = self.top_speed  # the others settle within a step, so real ones serve best

    def margins(self, coordinates: Tensor) -> Tensor:
        speed = torch.linalg.vector_norm(coordinates[:, :2], dim=1, keepdim=True)
        return 2 - 2 * speed / self.top_speed

    def resting_cost(self, coordinates: Tensor) -> Tensor:
        return coordinates[:, :2].square().sum(1)
