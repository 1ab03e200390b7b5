"""The `critic`, `recovery` and `pretrain` sections."""

from collections.abc import Iterator
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from saferl_core.common.settings import (
    AUTO,
    NO_FILE,
    Idle,
    OpenShare,
    Problems,
    Rate,
    Run,
    Settings,
    Share,
    Text,
    auto,
    key,
)
from saferl_core.nn.settings import Ensemble, MeasureName, QuantileSettings, Tail, auto_level
from saferl_core.safety.twin.settings import TwinSettings, obstacle_to_a_twin

CRASH_LEARNING_KEYS = (
    "critic.backup critic.discount critic.expectile critic.violation_share critic.polyak "
    "critic.learns_online critic.berth critic.violation_noise "
    "recovery.fit recovery.beta pretrain.threshold "
    "pretrain.observation_noise online.critic_update_ratio online.recovery_update_ratio"
)


def _measure(run: Run, usual: str) -> str:
    if run.source.has_twin:  # a twin's critic must lean to danger
        return "cvar" if run["critic.type"] == "iqn" else "neutral"
    return usual if run.written("critic.type") in (AUTO, "iqn") else "neutral"


def _violation_noise(run: Run, usual: float) -> float:
    """It would spoil a risk that is meant as a probability, or as a penalty's measure."""
    is_a_score = run["critic.violation_share"] is not None
    return usual if is_a_score and run["shield.type"] != "none" else 0.0


def _is_needed(run: Run, _: None) -> bool:
    def needs_it(slot: str) -> bool:
        stated = run.part(slot).needs_critic
        return bool(run.part(slot, run.usual(slot)).needs_critic if stated is None else stated)

    by_a_key = run["shield.type"] != "none" or run["sac.measure"] == "adaptive"
    return by_a_key or any(map(needs_it, ("online.learner", "penalty.type")))


class CriticSettings(QuantileSettings):
    type: Literal["dqn", "iqn", "iql"] = auto(
        "dqn (scalar), iqn (quantile), or iql (dqn with the in-sample backup)"
    )
    source: Text = auto("crashes (real ones), twin (imagined ones), or your module:Class")
    needed: bool = auto("whether there is one; auto: if a shield or a class needs it", _is_needed)
    ensemble: Ensemble = key(2, "the worst member counts")
    backup: Literal["insample", "task", "recovery", "shielded"] = auto(
        "whose future risk: insample, task, recovery or shielded",
        lambda run, usual: "insample" if run["critic.type"] == "iql" else usual,
    )
    discount: OpenShare = auto("of risk, for each step to the violation")
    expectile: OpenShare = auto("of the in-sample value; lower trusts the best action more")
    learns_online: bool = auto(
        "from the violations of training too, so that offline data may hold none"
    )
    berth: NonNegativeFloat = auto(
        "metres from an obstacle within which risk rises to 1, so that near misses teach too"
    )
    violation_noise: NonNegativeFloat = auto(
        "standard deviations of noise on violating states, which gives a shield a margin",
        _violation_noise,
    )
    violation_share: OpenShare | None = key(
        0.1, "of each batch, which makes risk a score; null for a probability"
    )
    learning_rate: PositiveFloat = key(2e-3, "of the critic and the recovery policy")
    polyak: Rate = key(0.02, "how fast the target network follows")
    huber: PositiveFloat = key(0.05, "for iqn: errors below this are squared")
    measure: MeasureName = auto(
        "for iqn: neutral, deviation, cvar, wang or cpw",
        _measure,
    )
    measure_level: PositiveFloat = auto_level("critic", "the measure's parameter")
    tail: Tail = key("upper", "the tail that the measure leans to; upper is averse")
    twin: TwinSettings = key(TwinSettings(), "the learned model of twin_rrl")

    def problems(self, run: Run) -> Problems:
        yield (
            self.type == "iql" and self.backup != "insample",
            f"critic.type iql is the in-sample backup. For critic.backup {self.backup}, use dqn.",
        )
        yield self._size_problem(run, "critic", self.ensemble + 2)
        yield from self._level_problems("critic")
        obstacle = obstacle_to_a_twin(run.task)
        yield (
            run.needs_critic and run.source.has_twin and obstacle is not None,
            f"No twin can stand in for {run.task.id}: {obstacle}. Use method dea_rrl.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            not run.needs_critic,
            "critic.* pretrain.observation_noise pretrain.warm_start online.critic_update_ratio",
            f"without a safety critic (method {run['method']})",
        )
        yield Idle(
            not run.source.needs_crashes, CRASH_LEARNING_KEYS, "when the shield needs no crashes"
        )
        yield Idle(not run.task.obstacles, "critic.berth", "without a lidar of obstacles")
        yield Idle(
            not run.needs_recovery,
            "recovery.* online.recovery_update_ratio",
            "without a recovery policy",
        )
        yield Idle(
            self.backup != "insample" and run["recovery.fit"] != "clone",
            "critic.expectile",
            "without the in-sample backup or a cloned recovery policy",
        )
        yield from self._idle_quantiles("critic.type", self.type)


class RecoverySettings(Settings):
    policy: Literal["deterministic", "gaussian"] = key("deterministic", "deterministic or gaussian")
    fit: Literal["gradient", "clone"] = key("gradient", "follow the critic, or clone the data")
    beta: PositiveFloat = key(30.0, "cloning weighs each row by exp(beta (V - Q))")

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(self.fit != "clone", "recovery.beta", "unless recovery.fit is clone")
        yield Idle(bool(run.task.actions.choices), "recovery.policy", "with discrete actions")


class PretrainSettings(Settings):
    updates: NonNegativeInt = auto(
        "of the safety critic",
    )
    observation_noise: NonNegativeFloat = key(
        0.0, "a standard deviation, drawn afresh for each batch"
    )
    threshold: Share = key(0.3, "of the shield that the shielded backup imagines offline")
    warm_start: Text = key(
        NO_FILE, "a saved shield or agent; with `updates: 0` it is used as it is"
    )

    def problems(self, run: Run) -> Problems:
        yield (
            run.needs_critic and not self.updates and self.warm_start == NO_FILE,
            "pretrain.updates is 0, which leaves the safety critic untrained. Raise it, or set "
            "pretrain.warm_start.",
        )
        yield (
            run.source.has_twin and self.updates > 0 and self.warm_start != NO_FILE,
            "A saved shield comes without its twin, so it can only be used as it is. Set "
            "pretrain.updates to 0.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        imagined = run["critic.backup"] == "shielded"
        yield Idle(not imagined, "pretrain.threshold", "unless critic.backup is shielded")
