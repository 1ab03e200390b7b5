"""The keys that every section with networks shares."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from saferl_core.common.host import memory_problem
from saferl_core.common.settings import Idle, Problems, Run, Settings, auto, key

Ensemble = Annotated[int, Field(ge=1, le=64)]
Quantiles = Annotated[int, Field(ge=2, le=256)]
Fractions = Literal["fixed", "random", "learned"]
MeasureName = Literal["neutral", "deviation", "cvar", "wang", "cpw"]
Tail = Literal["upper", "lower"]
_LEVELS = {"cvar": 0.3, "wang": 0.75, "cpw": 0.71, "adaptive": 0.3}


def auto_level(section: str, meaning: str) -> Any:
    return auto(meaning, lambda run, _: _LEVELS.get(run[f"{section}.measure"], 1.0))


class NetworkSettings(Settings):
    width: Annotated[int, Field(ge=1, le=8192)] = key(128, "units in each hidden layer")
    depth: Annotated[int, Field(ge=1, le=16)] = key(2, "hidden layers")
    activation: Literal["relu", "tanh", "elu"] = key("relu", "relu, tanh or elu")
    batch_size: Annotated[int, Field(ge=2, le=65536)] = key(256, "rows in each update")

    def _size_problem(self, run: Run, name: str, networks: int) -> tuple[bool, str]:
        """Each weight also has a gradient, two moments and a slow copy."""
        weights = self.width * (run.task.obs_size + (self.depth - 1) * self.width)
        size = 4 * networks * (5 * weights + 2 * self.batch_size * self.width * self.depth)
        return memory_problem(
            size,
            f"Training the {name} networks",
            f"Lower {name}.width, {name}.depth or {name}.batch_size.",
        )


class QuantileSettings(NetworkSettings):
    """A section whose critic may be `iqn`. It gives the last four keys their defaults."""

    quantiles: Quantiles = key(16, "for iqn: how many it learns")
    fractions: Fractions = key("random", "for iqn: fixed, random (IQN) or learned (FQF)")
    huber: PositiveFloat
    measure: str
    measure_level: PositiveFloat
    tail: Tail

    def _level_problems(self, name: str) -> Problems:
        yield (
            self.measure in ("cvar", "cpw") and self.measure_level > 1,
            f"{name}.measure_level must be at most 1 for {self.measure}.",
        )
        yield (
            self.measure == "cpw" and self.measure_level < 0.3,
            f"{name}.measure_level must be at least 0.3 for cpw, or some weights are negative.",
        )

    def _idle_quantiles(self, switch: str, family: str) -> Iterator[Idle]:
        name = switch.partition(".")[0]
        keys = f"{name}.quantiles {name}.fractions {name}.huber {name}.measure* {name}.tail"
        yield Idle(family != "iqn", keys, f"unless {switch} is iqn")
        leanings = f"{name}.measure_level {name}.tail"
        yield Idle(self.measure == "neutral", leanings, "with a neutral measure")
