"""The `env` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from saferl_core.common.layout import MAX_PAST
from saferl_core.common.settings import Idle, Problems, Run, Settings, Text, auto, key

# Changing these repeats nothing, unless the safe action is where a limit on changes starts.
INERT_KEYS = ("env.safe_action", "env.step_seconds")
# They tell saferl what the owner knows, and change nothing that the machine does.
KNOWLEDGE_KEYS = (
    "env.exogenous",
    "env.wraps",
    "env.effects",
    "env.reward",
    "env.simulator",
    "env.simulator_kwargs",
)
_USUAL_SECONDS = 60.0  # for a step of which nothing is known
_ALLOWED_PERIODS = 5  # beyond the three late actions that end an episode
_LEAST_SECONDS = 0.5  # a busy computer may pause any process for nearly this long
_ALLOWED_STEPS = 10  # times the slowest so far, where no period says what to expect
_LEAST_UNCLOCKED_SECONDS = 2.0

Depth = Annotated[int, Field(ge=0, le=MAX_PAST)]
MachineName = Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Bound = Annotated[list[float | None], Field(min_length=3, max_length=3)]


class EnvSettings(Settings):
    id: Text = key(
        "SafetyPointGoal1-v0", "a safety-gymnasium or Gymnasium id, your module:callable, or logs"
    )
    limits: dict[Text, dict[str, Any]] = key(
        {}, "what must not happen: {wall: {entry: x, low: -2, high: 2}, ...} (docs/machines.md)"
    )
    names: list[Text] = key([], "of the observation's entries")
    controller: Reference | None = key(
        None, "module:callable from an observation to an action; it gathers the first data"
    )
    violation_ends_episode: bool = auto(
        "false: episodes go on, and their cost is summed; auto: true", rule=lambda *_: True
    )
    max_episode_steps: PositiveInt = auto(
        "the task's own limit, or else 1000", rule=lambda run, _: run.task.max_episode_steps
    )
    kwargs: dict[str, Any] = key({}, "passed to the environment")
    wrapper: Reference | None = key(
        None, "module:callable from a Gymnasium environment to one, which may append entries"
    )
    source: Text = key("tasks", "the file or folder with your own task's code; DVC watches it")
    real: bool = auto(
        "true: every step is on hardware, as for a task with stop()",
        rule=lambda run, _: run.task.real,
    )
    simulator: Text | None = key(
        None, "the machine's simulator: an id or module:callable, with its readings and actions"
    )
    simulator_kwargs: dict[str, Any] = key({}, "passed to the simulator")
    machine: MachineName | None = key(
        None, "the hardware's name, which tells it from others of its kind"
    )
    period: PositiveFloat | None = key(None, "seconds from one action to the next, on hardware")
    step_seconds: PositiveFloat | None = key(
        None, "a longer step is a hang; null: 60, and on hardware by its period (docs/hardware.md)"
    )
    safe_action: list[float] = auto(
        "an export's answer to a faulty reading, and where max_action_change starts; auto: zero",
        rule=lambda run, _: [0.0] * run.task.actions.size if run.task.actions.holds_zero else [],
    )
    max_action_change: list[PositiveFloat | None] | None = key(
        None, "for each action, the most that it may change in a step; null for no limit"
    )
    exogenous: list[Text] = auto(
        "entries that the machine does not choose, such as weather; auto finds only set points",
        rule=lambda run, _: [],
    )
    reward: Reference | None = key(
        None, "module:callable to the reward from the readings, the action and each previous_NAME"
    )
    wraps: dict[Text, PositiveFloat] = key(
        {}, "for each entry that wraps round, its period: {heading: 6.2832}"
    )
    effects: dict[Text, dict[Text, Literal["raises", "lowers"]]] = key(
        {}, "what each action does, which the twin must agree with: {push: {place: raises}}"
    )
    window: Depth = key(0, "earlier readings that twin, shield and agent see, for a hidden state")
    history: Depth = auto(
        "last actions that the networks see, for a delay; at least the window, 1 for a machine",
        rule=lambda run, _: run.task.history,
    )
    action_names: list[Text] = key([], "of the action's entries")
    action_bounds: list[Pair] = key([], "with id logs: [[low, high], ...], one for each action")
    features: Literal["shaped", "raw"] = auto(
        "what networks read: shaped, or raw as the task gives it, like published figures",
        rule=lambda *_: "shaped",
    )
    bounds: list[Bound] = key([], "limits for short: [[entry, low, high], ...], with null for none")
    violation: Literal["cost", "info", "termination", "bounds", "limits", "none"] = auto(
        "cost (the step's), info, termination, limits, bounds (limits alone) or none",
        rule=lambda run, _: run.task.violation,
    )
    cost_key: str = key("cost", "the key of `info` that holds the cost")
    action_limit: PositiveFloat | None = key(None, "stands in for an infinite action bound")
    backend: Text = auto(
        "fast (compiled) or reference (safety-gymnasium itself)",
        rule=lambda run, _: run.task.backend,
    )

    def allowed_seconds(self, slowest_step: float | None = None) -> float:
        """From one action to the next. On hardware, `slowest_step` is the longest so far."""
        if self.step_seconds:
            return self.step_seconds
        if self.period:
            return max(_ALLOWED_PERIODS * self.period, _LEAST_SECONDS)
        if slowest_step is None:
            return _USUAL_SECONDS
        return max(_ALLOWED_STEPS * slowest_step, _LEAST_UNCLOCKED_SECONDS)

    def problems(self, run: Run) -> Problems:
        actions = run.task.actions
        yield (
            bool(self.period and self.allowed_seconds() <= self.period),
            "env.step_seconds must be longer than env.period. Raise it, or set it to null.",
        )
        for name, depth in (("env.window", self.window), ("env.history", self.history)):
            yield (depth > 0 and bool(actions.choices), f"{name} needs Box actions. Set it to 0.")
            yield (
                depth > 0 and run.needs_critic and run.source.needs_crashes,
                f"A critic that learns from crashes has no {name}. Set it to 0, or use twin_rrl.",
            )
            yield (
                depth >= self.max_episode_steps,
                f"{name} {depth} does not fit into an episode of {self.max_episode_steps} steps. "
                "Lower it, or raise env.max_episode_steps.",
            )
        yield (
            self.window > 0 and bool(run.task.obstacles),
            "The navigation tasks show their whole state. Set env.window to 0.",
        )
        yield (
            bool(actions.max_change) and (not self.history or actions.whole),
            "env.max_action_change needs actions that are not whole numbers, and the last one in "
            "view: an env.history of 1 or more.",
        )
        yield (
            bool(self.safe_action) and not actions.contain(self.safe_action),
            f"env.safe_action must hold {actions.size} numbers, from {list(actions.low)} to "
            f"{list(actions.high)}.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(run.backend.runs, "env.action_bounds", "unless env.id is logs", refused=True)
        yield Idle(not run.backend.runs, "env.controller env.wrapper", "on logs")
        yield Idle(bool(run.task.obstacles), "env.exogenous env.wraps", "on navigation", True)
        yield Idle(not self.real and run.backend.runs, "env.machine env.period", "on a simulator")
        yield Idle(not self.real, "env.simulator", "unless env.id is a real machine", refused=True)
        yield Idle(
            not self.simulator, "env.simulator_kwargs", "without env.simulator", refused=True
        )
        reads_info = self.violation in ("info", "limits")
        yield Idle(not reads_info, "env.cost_key", "unless env.violation is info", refused=True)
        yield Idle(
            self.violation == "none", "env.bounds env.limits", "when env.violation is none", True
        )
        yield Idle(
            not run.task.has_cost, "env.violation_ends_episode", "on a task without violations"
        )
