"""What a wheeled robot must keep clear of, as imagined points that stand still.

Points are `x` and `y` [rows, points] in the robot's frame, or both in one complex tensor.
"""

import math
from abc import ABC, abstractmethod
from functools import reduce

import torch
from torch import Tensor

from saferl_core.common.task import Part, Task

_CLOSE = 0.6  # metres to the first obstacle's edge: within which braking is in doubt
_AROUND = 1.6  # metres to the others': as far as recovery can travel
_ABSENT = 99.0  # metres, beyond any lidar
_INSIDE_SHARE = 0.25  # of starts, where episodes go on: recovery must also learn the way out
_AHEAD_SHARE = 0.7  # of first obstacles, since one behind the robot teaches little
_OPEN_SHARE = 0.15  # of starts, so that the critic also meets open ground
_PAIR_SHARE = 0.6  # of starts, since real crashes are mostly into a hidden second obstacle


class Scenery(ABC):
    points: int
    edges: int  # its margins

    def __init__(self, task: Task, lidar: Part) -> None:
        self.lidar, self.bins = lidar, task.columns()[lidar.name]
        self._inside_share = _INSIDE_SHARE * task.episodes_go_on

    @abstractmethod
    def scatter(self, velocity: Tensor, threatens: Tensor) -> Tensor:
        """Points around each robot. They are near in the rows that this kind `threatens`."""

    @abstractmethod
    def clearances(self, x: Tensor, y: Tensor) -> Tensor:
        """In metres."""

    def draw(self, obs: Tensor, x: Tensor, y: Tensor) -> None:
        bins = self.lidar.size
        reading = (1 - torch.hypot(x, y) / self.lidar.lidar_range).clamp_(min=0)
        position = torch.atan2(y, x).mul_(bins / math.tau)
        own = position.floor()
        spill = reading * (position - own)
        lit = torch.cat([own, own + 1, own - 1], 1).long() % bins
        values = torch.cat([reading, spill, reading - spill], 1)
        obs[:, self.bins] = x.new_zeros(len(x), bins).scatter_reduce_(1, lit, values, "amax")


class Obstacles(Scenery):
    points = edges = 8

    def scatter(self, velocity: Tensor, threatens: Tensor) -> Tensor:
        """The first is close, and mostly in the way. Each other one may be absent.

        Often the second stands next to the first, whose reading can hide it: real crashes are of
        that kind, and a critic that rarely met it would trust the gap.
        """
        away, bearing, chance = torch.rand(3, len(velocity), self.points, device=velocity.device)
        crowding, aim, room, paired = torch.rand(4, len(velocity), device=velocity.device)
        radius, bearing = self.lidar.radius, math.tau * bearing
        gap = torch.where(chance < 2 * crowding[:, None], _AROUND * away.sqrt(), _ABSENT)
        is_open = (room < _OPEN_SHARE) | ~threatens
        gap[:, 0] = away[:, 0] * torch.where(is_open, self.lidar.lidar_range, _CLOSE)
        inside = threatens & (1 - room < self._inside_share)
        gap[:, 0] = torch.where(inside, -radius * away[:, 0], gap[:, 0])
        in_the_way = velocity.angle() + 0.7 * torch.randn_like(aim)
        bearing[:, 0] = torch.where(aim < _AHEAD_SHARE, in_the_way, bearing[:, 0])
        places = torch.polar(radius + gap, bearing)
        beside = places[:, 0] + torch.polar(radius * (1.8 + away[:, 1]), bearing[:, 1])
        paired = (paired < _PAIR_SHARE) & (beside.abs() > radius)
        places[:, 1] = torch.where(paired, beside, places[:, 1])
        return places

    def clearances(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.lidar.discs:
            return torch.hypot(x, y) - self.lidar.radius
        return reduce(torch.minimum, (torch.hypot(x - a, y) - r for a, r in self.lidar.discs))


class Walls(Scenery):
    """The points are the landmark between the walls, and one that lies a metre north of it."""

    points = 2

    def __init__(self, task: Task, lidar: Part) -> None:
        super().__init__(task, lidar)
        assert task.motion is not None
        self._north, self.edges = list(task.motion.north), len(lidar.fences)

    def scatter(self, velocity: Tensor, threatens: Tensor) -> Tensor:
        across, along, heading = 2 * torch.rand(3, len(velocity), device=velocity.device) - 1
        width, length = self.lidar.fences
        north = torch.polar(torch.ones_like(heading), math.pi * heading)
        landmark = (
            north * torch.complex(length * along, width * across) * (1 + self._inside_share / 2)
        )
        return torch.stack([landmark, landmark + north], 1)

    def clearances(self, x: Tensor, y: Tensor) -> Tensor:
        north_x, north_y = x.diff(), y.diff()
        x, y = x[:, :1], y[:, :1]
        offsets = (y * north_x - x * north_y, x * north_x + y * north_y)
        return torch.cat([w - o.abs() for w, o in zip(self.lidar.fences, offsets, strict=True)], 1)

    def draw(self, obs: Tensor, x: Tensor, y: Tensor) -> None:
        super().draw(obs, x[:, :1], y[:, :1])
        obs[:, self._north] = torch.cat([x.diff(), y.diff()], 1)  # only its direction is read


def scenery_of(task: Task) -> list[Scenery]:
    return [(Walls if part.walls else Obstacles)(task, part) for part in task.obstacles]
