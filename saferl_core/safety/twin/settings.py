"""The `critic.twin` keys."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from saferl_core.common.layout import MAX_PAST
from saferl_core.common.settings import Idle, Problems, Run, Settings, auto, key
from saferl_core.common.task import Task

GAIN_ERRORS = (0.2, 0.15, 0.1, 0.05)  # that are tried in turn, where none is stated
GainError = Annotated[float, Field(ge=0, le=0.9)]


def in_words(errors: float | Sequence[float], task: Task) -> str:
    """Such as `20%`, or `5% (steer) and 20% (brake)`."""
    each = errors if isinstance(errors, Sequence) else [errors]
    if len(set(each)) == 1:
        return f"{each[0]:.0%}"
    named = zip(each, task.action_labels, strict=True)
    return " and ".join(f"{error:.0%} ({label})" for error, label in named)


def shortest(errors: Sequence[float]) -> float | list[float]:
    """As params.yaml would have them."""
    return errors[0] if len(set(errors)) == 1 else list(errors)


def obstacle_to_a_twin(task: Task) -> str | None:
    """Why no twin can stand in for this task, if that is so."""
    if task.actions.choices:
        return "its actions are discrete"
    if not task.limit_names:
        return "it has no env.limits to measure a margin from"
    if task.obstacles and task.raw_features:
        return "its critic reads shaped lidar, and env.features is raw"
    if task.obstacles and task.motion is None:
        return "the twin imagines only a wheeled robot, among things that stand still"
    if task.obstacles and task.limits:
        return "the twin imagines obstacles or env.limits, and not both"
    return None


class TwinSettings(Settings):
    refits: Annotated[list[PositiveInt], Field(max_length=100)] = auto(
        "the online steps at which twin and shield are fitted anew; with a trusted simulator, the "
        "first is 200 at the latest",
    )
    settles_at: NonNegativeInt = auto(
        "at this step, a last refit closes the trusted region in on the data; 0 for never",
    )
    when_poor: Literal["stop", "continue"] = auto(
        "stop or continue, if twin or shield fails its validation; stop on a machine",
    )
    horizon: Annotated[int, Field(ge=2, le=1000)] = auto(
        "imagined steps; enough for recovery to come to rest"
    )
    first_caution: Annotated[float, Field(ge=0, le=0.5)] = key(
        0.12, "more margin to keep before the first refit, or while the twin is poor"
    )
    gain_error: GainError | list[GainError] | None = auto(
        "the share by which actuators may be off, or one for each; null, for a machine: the most "
        "that each bears, up to 0.2"
    )
    delay: Annotated[int, Field(ge=0, le=MAX_PAST)] = auto(
        "the steps by which actuators may be later than in the data; 1 for a machine",
        lambda run, usual: min(usual, run.task.history),
    )
    members: Annotated[int, Field(ge=2, le=32)] = key(4, "models, each on its own bootstrap sample")
    dynamics_updates: PositiveInt = auto("of the twin's models, in each fit")
    recovery_updates: PositiveInt = auto("of the recovery policy; a refit makes a quarter as many")
    critic_updates: PositiveInt = auto(
        "of the critic in a refit; the first fit makes pretrain.updates"
    )
    imagined_rows: Annotated[int, Field(ge=1, le=10_000_000)] = auto(
        "that the critic learns from in a fit, or fewer in a shorter first fit"
    )

    def gain_errors(self, actions: int) -> list[float]:
        """To allow for in each action. Without a stated one, the first to try."""
        errors = GAIN_ERRORS[0] if self.gain_error is None else self.gain_error
        return errors if isinstance(errors, list) else [errors] * actions

    def bearing(self, gain_errors: float | Sequence[float]) -> "TwinSettings":
        errors = list(gain_errors) if isinstance(gain_errors, Sequence) else gain_errors
        return self.model_copy(update={"gain_error": errors})

    def problems(self, run: Run) -> Problems:
        yield (
            len(self.gain_errors(actions := run.task.actions.size)) != actions,
            f"critic.twin.gain_error must be one number, or {actions}: one for each action.",
        )
        yield (
            self.delay > run.task.history,
            f"To allow for critic.twin.delay {self.delay}, the shield must see the actions that "
            f"are on their way. Raise env.history to {self.delay}.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(not run.source.has_twin, "critic.twin.*", "unless the method has a twin")
