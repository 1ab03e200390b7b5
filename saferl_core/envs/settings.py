"""The `env` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from saferl_core.common.settings import Idle, Run, Settings, Text, auto, key

NEWEST_DEFAULTS = 1
Bound = Annotated[list[float | None], Field(min_length=3, max_length=3)]


class EnvSettings(Settings):
    id: Text = key(
        "SafetyPointGoal1-v0", "a safety-gymnasium or Gymnasium id, or module:callable for your own"
    )
    source: Text = key("tasks", "the file or folder with your own task's code; DVC watches it")
    kwargs: dict[str, Any] = key({}, "passed to the environment")
    bounds: list[Bound] = key([], "[[observation entry, low, high], ...]; null for no bound")
    violation: Literal["cost", "info", "termination", "bounds", "none"] = auto(
        "cost (the step's), info, termination, bounds or none",
        rule=lambda run, _: run.task.violation,
    )
    cost_key: str = key("cost", "for info: the key that holds the cost")
    violation_ends_episode: bool = key(True, "false: episodes go on, and their cost is summed")
    max_episode_steps: PositiveInt = auto(
        "the task's own limit, or else 1000", rule=lambda run, _: run.task.max_episode_steps
    )
    action_limit: PositiveFloat | None = key(None, "stands in for an infinite action bound")
    backend: Text = auto(
        "fast (compiled) or reference (safety-gymnasium itself)",
        rule=lambda run, _: run.task.backend,
    )
    defaults: Annotated[int, Field(ge=1, le=NEWEST_DEFAULTS)] = key(
        1, "the generation of the auto values; keep it, and an upgrade keeps your results"
    )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(not run.backend.takes_kwargs, "env.kwargs", f"on {self.id}")
        for rule, name in (("info", "env.cost_key"), ("bounds", "env.bounds")):
            yield Idle(self.violation != rule, name, f"unless env.violation is {rule}", True)
        yield Idle(
            not run.task.has_cost, "env.violation_ends_episode", "on a task without violations"
        )
