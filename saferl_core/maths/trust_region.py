"""A step within an ellipsoid, x H x / 2 ≤ δ, under one linear constraint."""

from collections.abc import Callable

import torch
from torch import Tensor

_TINY = 1e-30  # keeps a gradient of 0 from dividing by it


def conjugate_gradients(product: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """H⁻¹ target, where `product` multiplies by H."""
    solution, left, way = torch.zeros_like(target), target, target
    for _ in range(steps):
        if (size := left @ left) <= 1e-12 * (target @ target):
            break
        length = size / (way @ (pushed := product(way)))
        solution, left = solution + length * way, left - length * pushed
        way = left + (left @ left) / size * way
    return solution


def constrained_step(
    gain: Tensor, cost: Tensor, gain_way: Tensor, cost_way: Tensor, excess: float, most: float
) -> Tensor:
    """The x with the most gain·x for which excess + cost·x ≤ 0, or else with the least cost·x.

    Each `way` is H⁻¹ times that gradient, and `most` is δ.
    """
    q, r, s = (float(a @ b) for a, b in ((gain, gain_way), (gain, cost_way), (cost, cost_way)))
    free = (2 * most / (q + _TINY)) ** 0.5
    if excess + free * r <= 0 or s <= _TINY:
        return free * gain_way
    room = 2 * most - excess**2 / s  # what is left of the region on the constraint's plane
    if room <= 0:
        return -((2 * most / s) ** 0.5) * cost_way
    sideways = max(q - r * r / s, 0.0)  # the square of the gain's gradient along that plane
    length = (room / sideways) ** 0.5 if sideways > 1e-4 * q else 0.0
    return length * (gain_way - r / s * cost_way) - excess / s * cost_way
