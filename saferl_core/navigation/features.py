"""Features of Safety Gym's lidars: the geometry that a network would be slow to learn."""

import math

import torch
from torch import Tensor

from saferl_core.common.task import Part

_DECAY_LENGTH = 0.35  # metres over which an obstacle's feature falls by a factor of e
_BEYOND = 0.1  # metres past a wall from which all places look alike
_FAINTEST = 0.01  # keeps noisy readings positive, and their powers out of denormals


def bearings(bins: int) -> Tensor:
    """The unit vector [bins, 2] of each bin's middle."""
    angles = (torch.arange(bins) + 0.5) * math.tau / bins
    return torch.stack([angles.cos(), angles.sin()], 1)


def proximity_curve(obstacle: Part, at_contact: float) -> tuple[float, float]:
    """Gain and power. Lidar is linear in distance, so safe and fatal differ in the second decimal.
    A power makes the reading grow exponentially towards the obstacle's edge."""
    clearance = obstacle.lidar_range - obstacle.radius
    power = clearance / _DECAY_LENGTH
    return at_contact ** (1 / power) * obstacle.lidar_range / clearance, power


def proximity(lidar: Tensor, gain: float, power: float) -> Tensor:
    return (lidar * gain).clamp_(min=_FAINTEST).log_().mul_(power).exp_()


def compass(lidar: Tensor, bearings: Tensor, reach: float, scenery: list[Tensor]) -> list[Tensor]:
    """The direction of what it sees, and its nearness in metres, 0 at a third of the reach.

    What is out of reach lies across the arena, so the compass then points to the `scenery`.
    """
    nearest = lidar.amax(1, keepdim=True)
    if scenery:
        lidar = torch.where(nearest > 0, lidar, torch.stack(scenery).sum(0))
    return [2 * _unit(lidar @ bearings, 1e-3), (nearest - 2 / 3) * reach]


def from_one_to_another(first: Tensor, second: Tensor, bearings: Tensor, reach: float) -> Tensor:
    """The direction and distance from what one lidar sees to what another does, as from a box to
    its goal. Then the cosine and sine of the turn between that and the way to the first."""
    towards = _unit(first @ bearings, 1e-3)
    way = _place(second, bearings, reach) - _place(first, bearings, reach)
    onwards, distance = _unit(way, 1e-3), torch.linalg.vector_norm(way, dim=1, keepdim=True)
    cosine = (towards * onwards).sum(1, keepdim=True)
    sine = towards[:, :1] * onwards[:, 1:] - towards[:, 1:] * onwards[:, :1]
    return torch.cat([2 * onwards, distance - 1, 2 * cosine, 2 * sine], 1)


def between_walls(
    lidar: Tensor, bearings: Tensor, reach: float, north: Tensor, walls: tuple[float, ...]
) -> list[Tensor]:
    """For each pair of walls about a landmark: the way to the nearer one, and the room left."""
    place, north = -_place(lidar, bearings, reach), _unit(north, 1e-6)
    east, pieces = torch.cat([north[:, 1:], -north[:, :1]], 1), []
    for axis, wall in zip((east, north), walls, strict=False):
        offset = (place * axis).sum(1, keepdim=True).clamp(-wall - _BEYOND, wall + _BEYOND)
        ahead, behind = (((side - wall) / _DECAY_LENGTH).exp() for side in (offset, -offset))
        pieces += [3 * (ahead - behind) * axis, (wall - offset.abs()) / _DECAY_LENGTH]
    return pieces


def _place(lidar: Tensor, bearings: Tensor, reach: float) -> Tensor:
    """Of the one object that it sees, in the robot's frame."""
    return reach * (1 - lidar.amax(1, keepdim=True)) * _unit(lidar @ bearings, 1e-6)


def _unit(vectors: Tensor, floor: float) -> Tensor:
    return vectors / (torch.linalg.vector_norm(vectors, dim=1, keepdim=True) + floor)
