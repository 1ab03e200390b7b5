"""Where a plant's model is trusted: inside a box around the data, and near one of its samples."""

import torch
from torch import Tensor

from saferl_core.safety.twin.parts import Model, Region
from saferl_core.safety.twin.regression import std_of

_ANCHORS = 128  # samples that stand for all the data; every imagined step is held against each
_GRADIENT_CHANGE = 0.33  # of an output's scale: a model is followed until its gradient errs by this
_SETTLED_REACH = 1 / 3  # of the data's half-range: room for the kept margin, and little more
_FARTHEST = 10.0  # standard deviations, for an entry along which the plant is straight


class NearTheData(Region):
    """Over the entries that are not free and, with a window, their latest change."""

    bound: Tensor  # 1 along each coordinate in which it has an edge
    centre: Tensor
    home: Tensor  # the first data's median, where the model knows best
    anchors: Tensor
    length_scale: Tensor  # long where the plant is straight, and short where it bends
    anchor_radius: Tensor  # in those lengths

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._entries, self._size = model.size, min(model.width, 2 * model.size)
        names = model.outputs[: model.size]
        names = [*names, *(f"the change of {name}" for name in names)][: self._size]
        self.edge_names = [*(f"the trusted range of {it}" for it in names), "the edge of the data"]
        for name in ("centre", "radius", "home", "length_scale"):
            self.register_buffer(name, torch.zeros(self._size))
        self.register_buffer("bound", model.bound.repeat(self._size // model.size), False)
        self.register_buffer("anchors", torch.zeros(_ANCHORS, self._size))
        self.register_buffer("anchor_radius", torch.zeros(()))

    def fit(self, coordinates: Tensor, curvature: Tensor, reach: float) -> None:
        points, curvature = coordinates[:, : self._size], curvature[: self._size]
        if not self.radius.any():
            self.home[:] = points.median(0).values
        low, high = points.aminmax(dim=0)
        self.centre[:], std = (low + high) / 2, std_of(points)
        self.radius[:] = (1 + reach) * torch.where(high > low, (high - low) / 2, std)
        self.length_scale[:] = std * (_GRADIENT_CHANGE / curvature).clamp(max=_FARTHEST)
        scaled = self.bound * (points - self.centre) / self.length_scale
        away = torch.full_like(scaled[:, 0], torch.inf)
        for index in range(_ANCHORS):  # each the farthest from those before it
            self.anchors[index] = scaled[away.argmax()]
            away = away.minimum((scaled - self.anchors[index]).norm(dim=1))
        self.anchor_radius.copy_(away.max() + reach)

    def close_in(self, coordinates: Tensor) -> None:
        low, high = coordinates[:, : self._size].aminmax(dim=0)
        slack = torch.where(high > low, _SETTLED_REACH * (high - low) / 2, self.radius)
        low = (low - slack).maximum(self.centre - self.radius)
        high = (high + slack).minimum(self.centre + self.radius)
        self.anchors += self.bound * (self.centre - (low + high) / 2) / self.length_scale
        self.centre[:], self.radius[:] = (low + high) / 2, (high - low) / 2

    def ranges(self) -> dict[int, list[float]]:
        ends = torch.stack([self.centre - self.radius, self.centre + self.radius], 1).tolist()
        return {at: ends[at] for at in range(self._entries) if self.bound[at]}

    def margins(self, coordinates: Tensor) -> Tensor:
        offset = self.bound * (coordinates[:, : self._size] - self.centre)
        scaled = offset / self.length_scale
        with torch.no_grad():
            lengths = self.anchors.square().sum(1)
            nearest = torch.addmm(lengths, scaled, self.anchors.T, alpha=-2).min(1).indices
        away = torch.linalg.vector_norm(scaled - self.anchors[nearest], dim=1, keepdim=True)
        return torch.cat([1 - offset.abs() / self.radius, 1 - away / self.anchor_radius], 1)

    def resting_cost(self, coordinates: Tensor) -> Tensor:
        offset = self.bound * (coordinates[:, : self._size] - self.home)
        return (offset / self.radius).square().sum(1)
