"""The `env` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from saferl_core.common.settings import Idle, Problems, Run, Settings, Text, auto, key
from saferl_core.common.task import MAX_HISTORY

NEWEST_DEFAULTS = 2
REAL_DEFAULTS = {
    "online.steps": 20_000,
    "online.envs": 1,
    "online.action_change_cost": 0.2,
    "sac.target_entropy for each axis": -2,
    "online.imagined_share": 0.5,
    "shield.intervention_cost": 0.1,
    "shield.correction_cost": 0.2,
    "critic.twin.gain_error": 0.2,
    "iql.updates": 3000,
    "evaluate.episodes": 20,
}
Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Bound = Annotated[list[float | None], Field(min_length=3, max_length=3)]


class EnvSettings(Settings):
    id: Text = key(
        "SafetyPointGoal1-v0", "a safety-gymnasium or Gymnasium id, your module:callable, or logs"
    )
    names: list[Text] = key([], "of the observation's entries")
    action_names: list[Text] = key([], "of the action's")
    action_bounds: list[Pair] = key([], "with id logs: [[low, high], ...], one for each action")
    limits: dict[Text, dict[str, Any]] = key(
        {}, "what must not happen: {wall: {entry: x, low: -2, high: 2}, ...} (docs/machines.md)"
    )
    controller: Reference | None = key(
        None, "module:callable from an observation to an action; it gathers the first data"
    )
    real: bool = key(False, "true: every step is on hardware")
    history: Annotated[int, Field(ge=0, le=MAX_HISTORY)] = auto(
        "last actions that agent and shield also see, for plants with delay; 1 if real",
        rule=lambda run, _: run.task.history,
    )
    source: Text = key("tasks", "the file or folder with your own task's code; DVC watches it")
    kwargs: dict[str, Any] = key({}, "passed to the environment")
    bounds: list[Bound] = key([], "limits for short: [[entry, low, high], ...], with null for none")
    violation: Literal["cost", "info", "termination", "bounds", "limits", "none"] = auto(
        "cost (the step's), info, termination, limits, bounds (limits alone) or none",
        rule=lambda run, _: run.task.violation,
    )
    cost_key: str = key("cost", "the key of `info` that holds the cost")
    violation_ends_episode: bool = key(True, "false: episodes go on, and their cost is summed")
    max_episode_steps: PositiveInt = auto(
        "the task's own limit, or else 1000", rule=lambda run, _: run.task.max_episode_steps
    )
    step_seconds: PositiveFloat = key(60.0, "a step that takes longer counts as a hang")
    action_limit: PositiveFloat | None = key(None, "stands in for an infinite action bound")
    backend: Text = auto(
        "fast (compiled) or reference (safety-gymnasium itself)",
        rule=lambda run, _: run.task.backend,
    )
    defaults: Annotated[int, Field(ge=1, le=NEWEST_DEFAULTS)] = key(
        1, "the generation of the auto values; keep it, and an upgrade keeps your results"
    )

    def problems(self, run: Run) -> Problems:
        yield (
            self.history > 0 and bool(run.task.actions.choices),
            "env.history needs Box actions. Set it to 0.",
        )
        yield (
            self.history > 0 and run.needs_critic and run["critic.source"] == "crashes",
            "A critic that learns from crashes has no env.history. Set it to 0, or use twin_rrl.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(not run.backend.takes_kwargs, "env.kwargs", f"on {self.id}")
        yield Idle(run.backend.runs, "env.action_bounds", "unless env.id is logs", refused=True)
        yield Idle(not run.backend.runs, "env.controller", "on logs")
        reads_info = self.violation in ("info", "limits")
        yield Idle(not reads_info, "env.cost_key", "unless env.violation is info", refused=True)
        yield Idle(
            self.violation == "none", "env.bounds env.limits", "when env.violation is none", True
        )
        yield Idle(
            not run.task.has_cost, "env.violation_ends_episode", "on a task without violations"
        )
