"""From raw observations to what the networks see."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from saferl_core.common.layout import Layout
from saferl_core.common.task import SAME_READING, Description, Part, Task, optional
from saferl_core.navigation import features as lidar

CLIP = 10.0  # standard deviations, so that one wild reading cannot swamp a network
_CONSTANT = 1e-12  # a variance that is only rounding
_SCENERY = ("obstacle", "hindrance")
_RARE = 0.005  # of a sample at each end, which covers its range too thinly to learn from


class Feature(Description):
    """`linear`: gain x. `proximity`: (gain x) ** power, and `nearer`: the greater of that and the
    feature before it. `compass`: direction and nearness, or the direction of the `scenery`.
    `way`: from the object of this lidar to that of the one at `to`.
    `walls`: for each pair of them, the way to the nearer one, and the room that is left.
    `changes`: from each earlier reading to the one after it, in these `entries`.
    `angle`: the short way round from `centre`. `circle`: the sine and cosine of a turn."""

    kind: Literal[
        "linear", "proximity", "nearer", "compass", "way", "walls", "changes", "angle", "circle"
    ]
    start: int
    stop: int
    gain: float
    power: float = 1.0
    walls: tuple[float, ...] = ()
    north: int = 0  # the first of its two entries
    entries: tuple[int, ...] = optional(())  # counted from `start`
    lag: int = optional(0)  # the size of one reading
    periods: tuple[float, ...] = optional(())  # of its entries, if any wraps round
    centre: float = optional(0.0)
    scenery: tuple[int, ...] = optional(())  # the starts of other lidars
    but_for: int | None = optional(None)  # the start of a lidar whose object is left out
    to: int = optional(0)  # the start of another lidar

    @property
    def size(self) -> int:
        sizes = {"compass": 3, "walls": 3 * len(self.walls), "changes": len(self.entries)}
        return (sizes | {"circle": 2, "nearer": 0, "way": 5}).get(self.kind, self.stop - self.start)


class EncoderSpec(Description):
    features: tuple[Feature, ...]
    normalize: bool

    @classmethod
    def for_task(
        cls, task: Task, view: Literal["task", "safety"], normalize: bool
    ) -> "EncoderSpec":
        """Safety does not depend on where the goal is, so that view leaves targets out."""
        if task.raw_features:
            whole = Feature(kind="linear", start=0, stop=task.obs_size, gain=1)
            return cls(
                features=(whole, *past_features(task, range(task.obs_size))), normalize=normalize
            )
        hidden = ("unused", "target", "hindrance") if view == "safety" else ("unused",)
        columns, at_contact = task.columns(), 3.0 if view == "safety" else 1.7
        parts = [part for part in task.parts if part.role not in hidden]
        walls = [_walls(task, part, fenced=view == "safety") for part in parts if part.walls]
        if walls and view == "safety":  # nor on the landmark, but for the walls about it
            north = walls[0].north
            parts = [part for part in parts if not part.walls and columns[part.name].start != north]
        features = [_feature(task, part, at_contact) for part in parts] + walls
        if view == "task":  # a way round is the same, whichever kind of obstacle it leads round
            for index, pair in enumerate(pairwise(parts), 1):
                if all(part.role == "obstacle" and not (part.walls or part.moves) for part in pair):
                    features[index] = features[index].model_copy(update={"kind": "nearer"})
            if task.pushes_a_box:
                features.append(_from_box_to_goal(task))
        past = past_features(task, range(task.obs_size))
        return cls(features=(*unwrapped(task, features, {}), *past), normalize=normalize)

    def layout(self, task: Task) -> Layout:
        """How much of the past it reads."""
        history = window = 0
        for feature in self.features:
            if feature.kind == "changes":
                window = (feature.stop - feature.start) // feature.lag
            elif feature.start >= task.obs_size:
                history = feature.size // task.actions.size
        return Layout(task.obs_size, task.actions.size, history, window)


def past_features(task: Task, entries: Sequence[int]) -> list[Feature]:
    """Readings enter as changes: raw copies would differ only in their last digits."""
    actions, readings, size = task.layout.actions, task.layout.readings, task.obs_size
    features = [
        Feature(kind="linear", start=actions.start, stop=actions.stop, gain=1),
        Feature(
            kind="changes",
            start=readings.start,
            stop=readings.stop,
            gain=1,
            entries=tuple(age * size + entry for age in range(task.window) for entry in entries),
            lag=size,
            periods=tuple(task.periods[entry] for entry in entries if task.wraps) * task.window,
        ),
    ]
    return [feature for feature in features if feature.size]


def unwrapped(
    task: Task, features: Iterable[Feature], centres: Mapping[int, float]
) -> Iterator[Feature]:
    """With no jump where an entry wraps round. One that keeps near a centre stays linear."""
    for feature in features:
        start = feature.start
        for entry, period in task.wraps if feature.kind == "linear" else ():
            if start <= entry < feature.stop:
                if start < entry:
                    yield feature.model_copy(update={"start": start, "stop": entry})
                yield Feature(
                    kind="angle" if entry in centres else "circle",
                    start=entry,
                    stop=(start := entry + 1),
                    gain=1,
                    periods=(period,),
                    centre=centres.get(entry, 0.0),
                )
        if start < feature.stop:
            yield feature.model_copy(update={"start": start})


def short_way(changes: Tensor, periods: Tensor) -> Tensor:
    """A period of 0 stands for none."""
    return changes - periods * (changes / (periods + (periods == 0))).round()


def _feature(task: Task, part: Part, at_contact: float) -> Feature:
    columns = task.columns()
    span = {"start": columns[part.name].start, "stop": columns[part.name].stop}
    if part.role in _SCENERY:
        gain, power = lidar.proximity_curve(part, at_contact)
        but_for = columns[part.but_for].start if part.but_for else None
        return Feature(kind="proximity", gain=gain, power=power, but_for=but_for, **span)
    if part.role == "target":
        scenery = tuple(columns[other.name].start for other in task.parts if other.role in _SCENERY)
        return Feature(kind="compass", gain=part.lidar_range, scenery=scenery, **span)
    if part.role == "landmark":
        return Feature(kind="compass", gain=part.lidar_range, **span)
    return Feature(kind="linear", gain=part.scale, **span)


def _from_box_to_goal(task: Task) -> Feature:
    goal, box = (task.columns()[part.name] for part in task.targets)
    reach = task.targets[0].lidar_range
    return Feature(kind="way", start=box.start, stop=box.stop, gain=reach, to=goal.start)


def _walls(task: Task, landmark: Part, fenced: bool) -> Feature:
    assert task.motion is not None
    compass = _feature(task, landmark, 1.0)
    walls = landmark.fences if fenced else landmark.walls
    changes = {"kind": "walls", "walls": walls, "north": task.motion.north[0]}
    return compass.model_copy(update=changes)


class Moments(nn.Module):
    """A running mean and variance that change only when told to."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        variance, mean = torch.var_mean(rows.double(), dim=0, correction=0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance) + share * (1 - share) * shift**2

    @property
    def std(self) -> Tensor:
        return self.variance.float().clamp(min=_CONSTANT).sqrt()

    @property
    def has_varied(self) -> Tensor:
        return self.variance > _CONSTANT

    def standardise(self, rows: Tensor) -> Tensor:
        return (rows - self.mean.float()) / self.std


class Encoder(nn.Module):
    bearings: Tensor
    changing: Tensor
    floor: Tensor
    ceiling: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.features = spec.features
        self.size = sum(feature.size for feature in spec.features)
        self.moments = Moments(self.size) if spec.normalize else None
        self.register_buffer("floor", torch.full((self.size,), -CLIP), spec.normalize)
        self.register_buffer("ceiling", torch.full((self.size,), CLIP), spec.normalize)
        entries = [entry for feature in spec.features for entry in feature.entries]
        self.register_buffer("changing", torch.tensor(entries, dtype=torch.long), False)
        lidars = (f for f in spec.features if f.kind in ("compass", "walls"))
        bins = next((f.stop - f.start for f in lidars), 1)
        self.register_buffer("bearings", lidar.bearings(bins), False)

    def forward(self, obs: Tensor) -> Tensor:
        features = self._extract(obs)
        if self.moments is None:
            return features
        return self.moments.standardise(features).clamp(self.floor, self.ceiling)

    def observe(self, obs: Tensor) -> None:
        """Take these observations into the normalisation, if there is one."""
        if self.moments is not None:
            self.moments.update(self._extract(obs))

    def forget(self) -> None:
        """The next observations replace the normalisation."""
        if self.moments is not None:
            self.moments.count.zero_()

    def confine(self, *samples: Tensor) -> None:
        """Clip each normalised feature to the range that these samples cover well.

        An agent that survives goes where no crash data went. There, the nearest known state is a
        far better guide than a network's extrapolation.
        """
        if self.moments is not None:
            features = [self.moments.standardise(self._extract(obs)) for obs in samples]
            self.floor.copy_(torch.stack([f.quantile(_RARE, 0) for f in features]).amin(0))
            self.ceiling.copy_(torch.stack([f.quantile(1 - _RARE, 0) for f in features]).amax(0))

    def widen(self, obs: Tensor) -> None:
        """So that these observations are no longer mistaken for the nearest known ones."""
        if self.moments is not None and len(obs):
            low, high = self.moments.standardise(self._extract(obs)).aminmax(dim=0)
            self.floor.clamp_(max=low)
            self.ceiling.clamp_(min=high)

    def _extract(self, obs: Tensor) -> Tensor:
        pieces = []
        for feature in self.features:
            x = obs[:, feature.start : feature.stop]
            if feature.but_for is not None:
                left_out = obs[:, feature.but_for : feature.but_for + x.shape[1]]
                x = x * ((x - left_out).abs() > SAME_READING)
            if feature.kind == "linear":
                pieces.append(x * feature.gain)
            elif feature.kind == "proximity":
                pieces.append(lidar.proximity(x, feature.gain, feature.power))
            elif feature.kind == "nearer":
                pieces[-1] = pieces[-1].maximum(lidar.proximity(x, feature.gain, feature.power))
            elif feature.kind == "changes":
                later = torch.cat([obs[:, : feature.lag], x], 1)[:, : x.shape[1]]
                changes = (later - x).index_select(1, self.changing)
                periods = feature.periods
                pieces.append(short_way(changes, x.new_tensor(periods)) if periods else changes)
            elif feature.kind == "angle":
                pieces.append(short_way(x - feature.centre, x.new_tensor(feature.periods)))
            elif feature.kind == "circle":
                turned = x * (math.tau / feature.periods[0])
                pieces += [turned.sin(), turned.cos()]
            elif feature.kind == "way":
                other = obs[:, feature.to : feature.to + x.shape[1]]
                pieces.append(lidar.from_one_to_another(x, other, self.bearings, feature.gain))
            elif feature.kind == "walls":
                north = obs[:, feature.north : feature.north + 2]
                pieces += lidar.between_walls(x, self.bearings, feature.gain, north, feature.walls)
            else:
                scenery = [obs[:, start : start + x.shape[1]] for start in feature.scenery]
                pieces += lidar.compass(x, self.bearings, feature.gain, scenery)
        return torch.cat(pieces, 1)
