"""The twin of a wheeled robot among obstacles or between walls.

It learns only the robot's own motion. Its scenery is imagined, moved by that motion and drawn as
lidar, so it can rehearse a crash that the robot has never come near.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.safety.twin.dynamics import unexplained
from saferl_core.safety.twin.scenery import Scenery, scenery_of
from saferl_core.safety.twin.twin import Twin, TwinSpec

_METRES = 0.4  # one unit of margin


def rover_spec(task: Task, first: Transitions, members: int) -> TwinSpec:
    assert task.motion is not None
    columns, varies = task.columns(), first.obs.std(0) > 1e-5
    spans = [columns[part.name] for part in task.parts if part.role == "state"]
    state = [range(span.start, span.stop) for span in spans]
    others = [i for span in state if task.motion.north[0] not in span for i in span if varies[i]]
    entries = tuple(dict.fromkeys([*task.motion.velocity, *others]))
    return TwinSpec(task=task, members=members, entries=entries)


def _planar(pairs: Tensor) -> Tensor:
    return torch.complex(pairs[:, 0], pairs[:, 1])


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Points, as seen from a frame that has turned by `angle`."""
    cos, sin = angle.cos(), angle.sin()
    return (cos * x).addcmul(sin, y), (cos * y).addcmul(sin, x, value=-1)


class RoverTwin(Twin):
    """A state is the planar velocity, the other entries, and the scenery's x and then y, all in
    the robot's frame."""

    seconds: Tensor  # of a step
    slip: Tensor  # 1 if velocity keeps its direction as the robot turns, and 0 if wheels grip
    top_speed: Tensor

    def __init__(self, spec: TwinSpec) -> None:
        super().__init__(spec, ["turn"], keeps_slope=False)  # its motors saturate
        self._scenery = scenery_of(spec.task)
        self._counts = [scenery.points for scenery in self._scenery]
        for name in ("seconds", "slip", "top_speed"):
            self.register_buffer(name, torch.zeros(()))

    def features(self) -> EncoderSpec:
        return EncoderSpec.for_task(self.spec.task, "safety", normalize=False)

    def step(self, state: Tensor, actions: Tensor) -> Tensor:
        entries, x, y = state.split([self.size, sum(self._counts), sum(self._counts)], 1)
        change, turn = self.dynamics.forward(torch.cat([entries, actions], 1)).split(self.size, 1)
        vx, vy, others = (entries + change).split([1, 1, self.size - 2], 1)
        travel_x, travel_y = (self.seconds * entries.add(change, alpha=0.5)[:, :2]).split(1, 1)
        places = _turned(x - travel_x, y - travel_y, turn)
        return torch.cat([*_turned(vx, vy, self.slip * turn), others, *places], 1)

    def observe(self, state: Tensor) -> Tensor:
        """No gradient passes through the lidar, whose bins jump."""
        obs = super().observe(state)
        for scenery, x, y in self._points_of(state.detach()):
            scenery.draw(obs, x, y)
        return obs

    def clearances(self, state: Tensor) -> Tensor:
        return torch.cat([s.clearances(x, y) for s, x, y in self._points_of(state)], 1) / _METRES

    def trust(self, state: Tensor) -> Tensor:
        return 2 - 2 * torch.linalg.vector_norm(state[:, :2], dim=1, keepdim=True) / self.top_speed

    def unrest(self, state: Tensor) -> Tensor:
        return state[:, :2].square().sum(1)

    def _points_of(self, state: Tensor) -> Iterator[tuple[Scenery, Tensor, Tensor]]:
        x, y = (axis.split(self._counts, 1) for axis in state[:, self.size :].chunk(2, 1))
        return zip(self._scenery, x, y, strict=True)

    def _complete(self, entries: Tensor) -> Tensor:
        """The kinds take turns as the nearest threat."""
        velocity = _planar(entries)
        turn = torch.arange(len(entries), device=entries.device) % len(self._scenery)
        places = torch.cat([s.scatter(velocity, turn == n) for n, s in enumerate(self._scenery)], 1)
        return torch.cat([entries, places.real, places.imag], 1)

    def _targets(self, steps: Transitions, before: Tensor, after: Tensor) -> Tensor:
        motion = self.spec.task.motion
        assert motion is not None
        north, next_north = (
            _planar(self.tensor(obs[:, list(motion.north)])) for obs in (steps.obs, steps.next_obs)
        )
        turn, inputs = (
            (north / next_north).angle(),
            torch.cat([before, self.tensor(steps.action)], 1),
        )

        def change(slip: float) -> Tensor:
            velocity = _turned(after[:, 0], after[:, 1], -slip * turn)
            return torch.column_stack([*velocity, after[:, 2:]]) - before

        slip = min((0.0, 1.0), key=lambda s: unexplained(inputs, change(s)[:, :2]).norm().item())
        self.slip.fill_(slip)
        self.seconds.fill_(self._step_seconds(steps, _planar(before + change(1.0) / 2)))
        return torch.column_stack([change(slip), turn])

    def _step_seconds(self, steps: Transitions, velocity: Tensor) -> float:
        """From how fast the nearest obstacle comes closer, against the speed towards it."""
        lidar, bins = self._scenery[0].lidar, self._scenery[0].bins
        before, after = (self.tensor(obs[:, bins]) for obs in (steps.obs, steps.next_obs))
        reading, own = before.max(1)
        spill = before.gather(1, (own[:, None] + 1) % lidar.size)[:, 0] / reading.clamp(min=1e-6)
        bearing = (own + spill) * math.tau / lidar.size
        closing = velocity.real * bearing.cos() + velocity.imag * bearing.sin()
        gained = (after.amax(1) - reading) * lidar.lidar_range
        telling = (reading > 0) & (closing.abs() > closing.abs().median())
        if telling.sum() < 10:
            raise SaferlError("The first data never has an obstacle in sight. Try another seed.")
        return (gained / closing)[telling].median().item()

    def _bound(self, entries: Tensor, bends: Tensor, reach: float) -> None:
        self.top_speed.copy_((1 + reach / 2) * _planar(entries).abs().max())
        self.unit[:] = 0  # the other entries settle within a step, so real values serve best
        self.unit[:2] = self.top_speed

    def _margin_error(self) -> float:
        return (self.dynamics.error[0, :2].max() / self.seen[:, :2].norm(dim=1).max()).item()
