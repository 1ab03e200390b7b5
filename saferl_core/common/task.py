"""What is known about a task without running it. Every stored file carries this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveFloat

from saferl_core.common.layout import Layout

LOGS_ID = "logs"
SPEED = "speed"  # the key of `info` under which a velocity task reports what it limits
SAME_READING = 1e-4  # two lidars that agree this closely in a bin see the same object
_CRAWLING_SPEED = 0.5  # metres a second
_FEW_JOINTS = 10
Role = Literal["state", "target", "landmark", "obstacle", "hindrance", "unused"]


class Description(BaseModel):
    """Immutable data that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def optional(default: Any) -> Any:
    """A field that is stored only where it differs from its default. A model's hash covers its
    description, so a plain new field would part each stored model from its certificate."""
    return Field(default, exclude_if=lambda value: value == default)


class Part(Description):
    """A named run of observation entries.

    Roles: `state` is read as it is. `target` is the lidar of one thing to reach, and `landmark`
    that of one thing that also bears on safety. `obstacle` is the lidar of things to avoid, and
    `hindrance` that of things that are in the way, but may be touched.
    """

    name: str
    size: int
    role: Role = "state"
    scale: float = 1.0  # brings a state's entries to about unit size
    lidar_range: float = 0.0
    radius: float = 0.0  # distance from an obstacle's centre at which it may be hit
    # If that depends on the side: for each disc of the robot's outline, how far ahead of its
    # centre it lies, and its own such distance.
    discs: tuple[tuple[float, float], ...] = optional(())
    walls: tuple[float, ...] = ()  # from a landmark: to those east and west, and north and south
    but_for: str = optional("")  # the lidar of the one such obstacle that may be touched
    moves: bool = optional(False)  # by itself

    @property
    def fences(self) -> tuple[float, ...]:
        """The walls, closed where they are open: a robot that lost sight of their landmark could no
        longer tell where they are."""
        return (*self.walls, self.lidar_range / 2)[:2]


class Actions(Description):
    """A box, or `choices` whole numbers from `low[0]` to `high[0]`."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    choices: int = 0
    whole: bool = False  # a box of integers
    max_change: tuple[float | None, ...] = optional(())  # of each action in one step
    start: tuple[float, ...] = optional(())  # from which the first may change, if not the middle

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def middle(self) -> list[float]:
        return [(low + high) / 2 for low, high in zip(self.low, self.high, strict=True)]

    @property
    def at_reset(self) -> list[float]:
        """What stands for each action before an episode's first."""
        return list(self.start) or self.middle

    @property
    def reach(self) -> list[float]:
        """How far each may move in a step, less what rounding to float32 could add."""
        sides = zip(self.low, self.high, self.max_change or [None] * self.size, strict=True)
        return [
            2 * (high - low) if most is None else most - 2.4e-7 * max(abs(low), abs(high), most)
            for low, high, most in sides
        ]

    def contain(self, action: Sequence[float]) -> bool:
        sides = zip(self.low, action, self.high, strict=False)
        return len(action) == self.size and all(low <= value <= high for low, value, high in sides)

    @property
    def holds_zero(self) -> bool:
        return all(low < 0 < high for low, high in zip(self.low, self.high, strict=True))

    @property
    def neutral(self) -> list[float]:
        """The action that a gain error leaves as it is: zero, or else the bound nearest to zero.
        So a supply of 20 to 45 °C gets the same test in kelvin."""
        return [min(max(0.0, low), high) for low, high in zip(self.low, self.high, strict=True)]


class Limit(Description):
    """On an `entry` of the observation, a value in the step's `info`, or a `function` of the
    observation."""

    name: str
    entry: int | None = None
    info: str | None = None
    function: str | None = optional(None)
    answers: str | None = optional(None)  # a hash of the function's, which shows an edit to it
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    scale: PositiveFloat | None = None

    @property
    def unit(self) -> float | None:
        """One unit of margin, unless only data can tell."""
        if self.scale is None and self.low is not None and self.high is not None:
            return (self.high - self.low) / 2
        return self.scale


class Motion(Description):
    """The entries in which a wheeled robot senses two planar vectors, in its own frame."""

    velocity: tuple[int, int]
    north: tuple[int, int]


@dataclass(frozen=True)
class Backend:
    """What code outside `envs` may know of the simulator that runs a family's tasks."""

    family: str
    name: str
    profiles: tuple[str, ...] = ()  # the files with its defaults
    random_action_hold: int = 5  # steps for which a random policy holds an action, on average
    step_seconds: float = 0.0  # about what a step takes on one core, where that is much and known
    batch: int = 50  # episodes that are evaluated at once
    is_the_users: bool = False  # so nothing is known of how its parallel environments behave
    reference: str | None = None  # the backend that this one is held to
    runs: bool = True  # or there are only logs of it
    is_compiled: bool = False  # anew in each process
    has_info: bool = True
    has_map: bool = False  # its layouts can be drawn
    has_a_window: bool = True  # of its own, with render_mode human
    takes_kwargs: bool = True
    scales_features: bool = False  # to about unit size, so that they need no normalising


class Task(Description):
    id: str
    family: str
    backend: str
    parts: tuple[Part, ...]
    actions: Actions
    max_episode_steps: int
    violation: Literal["cost", "info", "termination", "bounds", "limits", "none"]
    limits: tuple[Limit, ...] = ()
    names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    keyed: bool = False  # its raw observation is a dict of the parts
    motion: Motion | None = None  # if all that it can hit stands still
    episodes_go_on: bool = False  # after a violation
    history: int = 0  # executed actions that networks see after the observation, newest first
    kwargs: str | None = None  # as masked JSON; format 1 knows neither these nor the limits
    window: int = optional(0)  # earlier readings that they see after those
    real: bool = optional(False)  # it is hardware
    batched: bool = optional(False)  # it is a VectorEnv
    period: float | None = optional(None)  # seconds from one action to the next
    wraps: tuple[tuple[int, float], ...] = optional(())  # entries, each with its period
    exogenous: tuple[int, ...] = optional(())  # entries that the machine does not choose
    # Actions, each with an entry and the sign of its effect on that, as the user has stated them.
    effects: tuple[tuple[int, int, int], ...] = optional(())
    raw_features: bool = optional(False)  # networks read the observation as it is given
    wrapper: str | None = optional(None)  # env.wrapper
    # Of a velocity task. They follow from its id, so no stored file carries them.
    speed_limit: float | None = Field(default=None, exclude=True)
    alive_bonus: float = Field(default=0.0, exclude=True)  # the reward for a step without a fall
    length_is_a_guess: bool = Field(default=False, exclude=True)  # nobody has stated a time limit
    # What probing a user's simulator has found. No stored file carries these either.
    cost_is_a_guess: bool = Field(default=False, exclude=True)  # its first step reported none
    info_names: tuple[str, ...] = Field(default=(), exclude=True)  # in its first step's `info`
    wrappers: tuple[str, ...] = Field(default=(), exclude=True)  # that the user has put around it
    shares_a_simulator: bool = Field(default=False, exclude=True)  # among those in one process

    def findings(self) -> dict[str, Any]:
        """As JSON, with the fields that no stored file carries."""
        unstored = [name for name, field in type(self).model_fields.items() if field.exclude]
        return self.model_dump(mode="json") | {name: getattr(self, name) for name in unstored}

    @property
    def obs_size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def layout(self) -> Layout:
        return Layout(self.obs_size, self.actions.size, self.history, self.window)

    @property
    def periods(self) -> list[float]:
        """Of each entry, and 0 for one that does not wrap round."""
        return [dict(self.wraps).get(entry, 0.0) for entry in range(self.obs_size)]

    @property
    def is_a_machine(self) -> bool:
        """Whether what is learned for it will act on hardware."""
        return self.real or self.id == LOGS_ID

    @property
    def row_bytes(self) -> int:
        """Of one transition in memory."""
        return 8 * (self.layout.size + self.actions.size) + 40

    @property
    def has_cost(self) -> bool:
        return self.violation != "none"

    @property
    def obstacles(self) -> list[Part]:
        """The lidars that tell how near a violation is."""
        counted = self.violation in ("cost", "limits")
        return [part for part in self.parts if (part.role == "obstacle" or part.walls) and counted]

    @property
    def is_crowded(self) -> bool:
        """It has obstacles of several kinds."""
        return len(self.obstacles) > 1

    @property
    def limit_names(self) -> list[str]:
        things = ["walls" if p.walls else p.name.removesuffix("_lidar") for p in self.obstacles]
        return [limit.name for limit in self.limits] + things

    @property
    def info_keys(self) -> list[str]:
        return list(dict.fromkeys(limit.info for limit in self.limits if limit.info is not None))

    @property
    def has_a_speed_limit(self) -> bool:
        return self.speed_limit is not None and self.violation in ("cost", "limits")

    @property
    def has_margins(self) -> bool:
        """Whether each step shows how near it came to a violation."""
        return bool(self.limit_names) or self.has_a_speed_limit

    @property
    def margin_keys(self) -> list[str]:
        """Those of `info` that its margins are read from."""
        return [*self.info_keys, SPEED] if self.has_a_speed_limit else self.info_keys

    @property
    def has_moving_obstacles(self) -> bool:
        return any(part.moves for part in self.obstacles)

    @property
    def targets(self) -> list[Part]:
        """The lidar of its goal, and then that of any box which is to be pushed there."""
        return [part for part in self.parts if part.role == "target"]

    @property
    def pushes_a_box(self) -> bool:
        return len(self.targets) > 1

    @property
    def crawls(self) -> bool:
        return (self.speed_limit or math.inf) < _CRAWLING_SPEED

    @property
    def has_many_joints(self) -> bool:
        return self.actions.size > _FEW_JOINTS

    @property
    def pays_most_for_living(self) -> bool:
        """More than for moving at its speed limit."""
        return self.alive_bonus > (self.speed_limit or math.inf)

    @property
    def entry_names(self) -> list[str]:
        return list(self.names) or [f"{p.name}_{i}" for p in self.parts for i in range(p.size)]

    @property
    def action_labels(self) -> list[str]:
        return list(self.action_names) or [f"action_{i}" for i in range(self.actions.size)]

    @property
    def reward_names(self) -> list[str]:
        """Of the dict that `env.reward` gets."""
        before = [f"previous_{name}" for name in self.entry_names]
        # A reading of the user's that is named so keeps its meaning.
        before = [f"_{name}" if name in self.entry_names else name for name in before]
        return [*self.entry_names, *self.action_labels, *before]

    def counted(self, cost: Any) -> Any:
        """What these steps' costs count towards a limit. Where a violation ends the episode, the
        limit is a share of episodes, so each counts 1, whatever its size."""
        return cost if self.episodes_go_on else 1.0 * (cost > 0)

    def columns(self) -> dict[str, slice]:
        """Where each named part lies in a flat observation."""
        found, start = {}, 0
        for part in self.parts:
            found[part.name] = slice(start, start + part.size)
            start += part.size
        return found
