"""The `evaluate` section."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from saferl_core.common.parsing import parse_as
from saferl_core.common.settings import (
    AUTO,
    Idle,
    OpenShare,
    Problems,
    Run,
    Seed,
    Settings,
    Text,
    auto,
    key,
    none_if_real,
)
from saferl_core.rollout.settings import action_noise_problem

Checkpoint = Annotated[str, Field(pattern=r"^(latest|best|snapshot_[1-9]\d*)$")]


def _stress(run: Run, usual: int) -> int:
    episodes = run["evaluate.episodes"]
    in_a_twin = not run.backend.runs or (episodes and run["env.real"])
    return usual if in_a_twin else min(usual, episodes)


def _cost_limit(run: Run, _: None) -> float | None:
    stated = run.written("penalty.cost_limit") != AUTO
    stated |= run.part("penalty.type").kind in ("cost_limit", "margin")
    stated |= run.part("iql.learner").kind == "cost_limit"
    return run["penalty.cost_limit"] if stated and run.task.has_cost else None


class Shift(Settings):
    kwargs: dict[str, Any] = key({}, "changes to env.kwargs")
    gain: PositiveFloat = key(1.0, "multiplies each action (docs/evidence.md)")
    delay: Annotated[int, Field(ge=0, le=1000)] = key(0, "steps before an action takes effect")
    episode_steps: PositiveInt | None = key(None, "in place of env.max_episode_steps")
    observation_noise: NonNegativeFloat | None = key(None, "in place of evaluate's own")
    action_noise: NonNegativeFloat | None = key(None, "in place of evaluate's own")


class EvaluateSettings(Settings):
    episodes: NonNegativeInt = auto("for each agent, on the training backend")
    reference_episodes: NonNegativeInt = auto(
        "episodes on safety-gymnasium's own physics, when training used fast",
        lambda run, usual: min(usual, run["evaluate.episodes"]),
    )
    stress_episodes: NonNegativeInt = auto(
        "of random, extreme and gentle drivers under the shield", _stress
    )
    seed: Seed = auto(
        "of the episodes; another one retrains nothing",
        rule=lambda run, _: run["seed"],
    )
    max_risk: OpenShare | None = key(None, "certify that the violation rate is at most this")
    confidence: OpenShare = key(0.95, "of the certificate that max_risk asks for")
    cost_limit: NonNegativeFloat | None = auto(
        "the mean cost that the verdict holds each agent to; auto: penalty.cost_limit, if in use",
        rule=_cost_limit,
    )
    shifts: dict[Text, dict[str, Any]] = key(
        {},
        "other conditions for the online agent: {heavy: {gain: 0.85, delay: 1}} (docs/evidence.md)",
    )
    checkpoint: Checkpoint = key("latest", "latest, best or snapshot_N")
    exploration: bool = key(False, "sample the actions, as in training")
    observation_noise: NonNegativeFloat = key(0.0, "a standard deviation, in the task's units")
    action_noise: NonNegativeFloat = key(0.0, "a standard deviation, in half-ranges")
    info_keys: list[str] = key([], "values of the step's `info` to average")
    video_episodes: Annotated[int, Field(ge=0, le=20)] = auto("written as GIFs", cap=none_if_real)
    report_episodes: NonNegativeInt = auto(
        "for each threshold and noise level in the report; 0 for none",
        lambda run, usual: min(usual, run["evaluate.episodes"]),
    )

    @property
    def named_shifts(self) -> dict[str, Shift]:
        return {
            n: parse_as(Shift, given, f"evaluate.shifts.{n}.") for n, given in self.shifts.items()
        }

    def problems(self, run: Run) -> Problems:
        backend = run.backend
        yield (
            self.checkpoint == "best" and not run["online.evaluations"],
            "evaluate.checkpoint best is chosen by periodic evaluation. Raise online.evaluations.",
        )
        yield (
            int(self.checkpoint.partition("_")[2] or 0) > run["online.snapshots"],
            f"evaluate.checkpoint {self.checkpoint} is beyond online.snapshots. Raise that.",
        )
        yield (
            self.reference_episodes > 0 and not backend.reference,
            "evaluate.reference_episodes checks the fast backend, which is not used. Set it to 0.",
        )
        yield (
            bool(self.info_keys) and not backend.has_info,
            f"evaluate.info_keys needs an `info`, and the {backend.name} backend has none. Set "
            f"env.backend to {backend.reference}.",
        )
        yield (
            self.max_risk is not None and not (run.task.has_cost and self.episodes),
            "evaluate.max_risk needs a task with violations, and evaluate.episodes. Set those.",
        )
        yield (
            (self.cost_limit or 0) >= 1
            and run["env.violation_ends_episode"]
            and run.written("evaluate.cost_limit") != AUTO,
            "A violation ends the episode, so evaluate.cost_limit is a share of episodes. Keep it "
            "below 1, or set env.violation_ends_episode to false.",
        )
        for name, shift in self.named_shifts.items():
            yield (
                bool(shift.kwargs) and (run["env.real"] or not backend.takes_kwargs),
                f"evaluate.shifts.{name}.kwargs can change neither a twin nor a navigation task. "
                "Use gain, delay or noise.",
            )
            yield (
                shift.gain != 1 and bool(run.task.actions.choices),
                f"evaluate.shifts.{name}.gain cannot scale discrete actions. Use action_noise.",
            )
        yield (
            self.exploration and (run["env.real"] or self.max_risk is not None),
            "A saved agent acts without noise, so evaluate.exploration suits neither a machine nor "
            "a certificate. Set it to false.",
        )
        yield action_noise_problem(run, "evaluate")

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            run["env.real"] and run.written("evaluate.video_episodes") != 0,
            "evaluate.video_episodes",
            "on a real machine",
        )
        yield Idle(self.max_risk is None, "evaluate.confidence", "without evaluate.max_risk")
