"""The `sac` section."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from saferl_core.common.settings import Idle, Problems, Rate, Run, Share, auto, key
from saferl_core.nn.settings import Ensemble, MeasureName, QuantileSettings, Tail, auto_level

_SOAP_STRIDE = 2.5  # times Adam's learning rate, since its steps point the right way


def _target_entropy(run: Run, for_each_axis: float) -> float:
    actions = run.task.actions
    if actions.choices:
        return 0.25 * math.log(actions.choices)
    return actions.size * for_each_axis


def _learning_rate(run: Run, of_adam: float) -> float:
    return of_adam * (_SOAP_STRIDE if run["sac.optimizer"] == "soap" else 1)


class SacSettings(QuantileSettings):
    critic: Literal["dqn", "iqn"] = auto("dqn (scalar) or iqn (quantile) reward critics")
    ensemble: Ensemble = key(2, "the lowest member counts")
    layer_norm: bool = auto("normalise the critics' hidden layers")
    policy: Literal["gaussian", "deterministic"] = key("gaussian", "gaussian or deterministic")
    update_ratio: PositiveFloat = auto("updates a step")
    burst: PositiveInt = key(1, "updates are made this many at a time")
    actor_interval: PositiveInt = key(2, "critic updates for each of the actor")
    target_interval: PositiveInt = key(1, "critic updates for each of the target")
    polyak: Rate = auto("how fast the target network follows")
    n_step: Annotated[int, Field(ge=1, le=100)] = auto("rewards summed before bootstrapping")
    optimizer: Literal["adam", "soap"] = auto("adam, or soap: fewer, slower updates")
    actor_learning_rate: PositiveFloat = auto("of the policy", _learning_rate)
    critic_learning_rate: PositiveFloat = auto("of the reward critics", _learning_rate)
    decay_share: Share = key(0.5, "the learning rates decay over this last share of the run")
    temperature: PositiveFloat = auto("fixed, or the first value of a learned one")
    learn_temperature: bool = auto(
        "steer the temperature to the target entropy",
        lambda run, usual: usual and run["sac.policy"] == "gaussian",
    )
    temperature_learning_rate: PositiveFloat = key(1e-3, "of the temperature's logarithm")
    target_entropy: float = auto("in nats", rule=_target_entropy)
    huber: PositiveFloat = key(1.0, "for iqn: errors below this are squared")
    measure: Literal[MeasureName, "adaptive"] = key(
        "neutral", "for iqn: neutral, deviation, cvar, wang, cpw or adaptive"
    )
    measure_level: PositiveFloat = auto_level(
        "sac", "for adaptive: the risk at which boldness turns to caution"
    )
    tail: Tail = key("lower", "that the measure leans to; lower is averse")

    def problems(self, run: Run) -> Problems:
        updates = (run["online.steps"] - run["online.warmup"]) * self.update_ratio
        yield (
            run.part("online.learner").kind == "sac" and 0 < updates < self.burst,
            "online.steps is too small for one update. Raise it or sac.update_ratio.",
        )
        yield (
            self.measure == "adaptive" and self.measure_level >= 1,
            "sac.measure_level is a risk threshold for the adaptive measure, so keep it below 1.",
        )
        yield self._size_problem(run, "sac", self.ensemble + 1)
        yield from self._level_problems("sac")

    def idle(self, run: Run) -> Iterator[Idle]:
        in_use, adaptive = run.part("online.learner").kind == "sac", self.measure == "adaptive"
        yield Idle(
            adaptive and not (in_use and self.critic == "iqn"),
            "sac.measure",
            "unless the learner is sac and sac.critic is iqn",
            refused=True,  # it stands for caution near danger
        )
        yield Idle(not in_use, "sac.*", "unless the learner is sac")
        yield from self._idle_quantiles("sac.critic", self.critic)
        yield Idle(adaptive, "sac.tail", "with the adaptive measure")
        yield Idle(bool(run.task.actions.choices), "sac.policy", "with discrete actions")
        yield Idle(
            self.policy == "deterministic",
            "sac.temperature sac.learn_temperature",
            "with a deterministic policy",
        )
        yield Idle(
            not self.learn_temperature,
            "sac.temperature_learning_rate sac.target_entropy",
            "unless sac.learn_temperature is true",
        )
