"""How a part declares its keys of params.yaml: their types, meanings, `auto` values and checks.

A field is typed as what it holds once resolved. One made by `auto` also accepts that word.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from saferl_core.common.errors import among
from saferl_core.common.plugin import Plugin
from saferl_core.common.sources import SourceTraits
from saferl_core.common.task import Backend, Task

AUTO: Any = "auto"
NO_FILE = "data/none"  # DVC cannot depend on an empty path, so "no file" is a tracked placeholder

Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Discount = Annotated[float, Field(ge=0, lt=1)]
EnvCount = Annotated[int, Field(ge=1, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(min_length=1)]


class Run(Protocol):
    """What a rule may know of the run. Keys are dotted, and their values resolved."""

    task: Task
    backend: Backend

    @property
    def source(self) -> SourceTraits: ...

    @property
    def needs_critic(self) -> bool: ...

    @property
    def needs_recovery(self) -> bool: ...

    def __getitem__(self, key: str) -> Any: ...

    def written(self, key: str) -> Any:
        """As params.yaml has it, so perhaps `auto`."""

    def usual(self, key: str) -> Any:
        """What the profiles have for it."""

    def part(self, slot: str, name: str | None = None) -> type[Plugin]:
        """The class that fills it, or that of this `name`."""


Rule = Callable[[Run, Any], Any]  # from the run and the usual value to the value


@dataclass(frozen=True)
class Auto:
    rule: Rule


@dataclass(frozen=True)
class Cap:
    rule: Rule


class Idle(NamedTuple):
    """Keys that do nothing `when` that holds. Budgets are never idle: a sweep shares them."""

    when: bool
    keys: str  # patterns, between spaces
    reason: str
    refused: bool = False  # if a warning would leave the user believing in an absent protection


Kind = TypeVar("Kind", Auto, Cap)
Problems = Iterator[tuple[bool, str]]  # whether it holds, and its cause and cure


def key(default: Any, meaning: str, cap: Rule | None = None) -> Any:
    """A `cap` has the last word on the value, whoever chose it."""
    field: Any = Field(default, description=meaning)
    field.metadata += [Cap(cap)] if cap else []
    return field


def auto(meaning: str, rule: Rule = lambda _, usual: usual, cap: Rule | None = None) -> Any:
    """Its value is the profiles', or what `rule` makes of that. A rule may follow only keys of its
    own stage or an earlier one, or DVC would serve stale results."""
    field = key(AUTO, meaning, cap)
    field.metadata.append(Auto(rule))
    return field


def episodes_needed(risk: float, confidence: float = 0.95) -> int:
    """To show a violation rate of at most `risk`, if none of them has a violation."""
    return math.ceil(math.log(1 - confidence) / math.log(1 - risk))


def none_if_real(run: Run, value: int) -> int:
    return 0 if run["env.real"] else value


def has_plant_twin(run: Run) -> bool:
    """Whether the shield comes from a fresh twin of a task whose edges are all limits."""
    from_a_twin = run.needs_critic and run.source.has_twin
    return bool(from_a_twin and run["pretrain.warm_start"] == NO_FILE and not run.task.obstacles)


def optional_path(value: str) -> Path | None:
    return None if value == NO_FILE else Path(value)


def one_of(choices: Collection[str], or_reference: bool = False) -> AfterValidator:
    def check(value: str) -> str:
        if value in choices or (or_reference and ":" in value):
            return value
        raise ValueError(among(value, choices))

    return AfterValidator(check)


def _plain(value: Any) -> Any:
    """What a Python program passes, as YAML would hold it."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return value.tolist() if type(value).__module__ == "numpy" else value


class Settings(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    def problems(self, run: Run) -> Problems:
        """Combinations that make no sense."""
        return iter(())

    def idle(self, run: Run) -> Iterator[Idle]:
        return iter(())

    def sections(self, prefix: str = "") -> Iterator[tuple[str, "Settings"]]:
        """This section and all within it, each with the prefix of its keys."""
        yield prefix, self
        for name, value in vars(self).items():
            if isinstance(value, Settings):
                yield from value.sections(f"{prefix}{name}.")

    def flat(self) -> dict[str, Any]:
        """Every value under its dotted key."""
        return {
            prefix + name: value
            for prefix, section in self.sections()
            for name, value in vars(section).items()
            if not isinstance(value, Settings)
        }

    def rules(self, kind: type[Kind]) -> Mapping[str, Kind]:
        return {
            prefix + name: item
            for prefix, section in self.sections()
            for name, field in type(section).model_fields.items()
            for item in field.metadata
            if isinstance(item, kind)
        }

    @field_validator("*", mode="wrap")
    @classmethod
    def _allow_auto(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        value = _plain(value)
        if value == AUTO and cls.model_fields[str(info.field_name)].default == AUTO:
            return value
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)  # 1e6 is a natural way to write a budget
        return validate(value)
