"""The `shield` section."""

import json
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt
from safetensors import SafetensorError, safe_open

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.settings import (
    NO_FILE,
    Idle,
    OpenShare,
    Problems,
    Run,
    Settings,
    Share,
    auto,
    episodes_needed,
    key,
)

RECOVERING_SHIELDS = ("recovery", "blend")  # these need a recovery policy
RISK_AT_A_LIMIT = 0.7  # a twin's critic scores this less the margin, so it can tell crashes apart
KEPT_MARGIN = 0.1  # units of margin, by default: about the critic's own error


def _saved_threshold(path: str) -> float | None:
    try:
        with safe_open(path, "numpy") as file:
            shield = json.loads(file.metadata()["saferl"])["shield"]
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise SaferlError(
            f"pretrain.warm_start {path} is not a saferl model ({one_line(error, 120)}). Name a "
            ".safetensors file that a stage wrote."
        ) from error
    return shield and shield["threshold"]


def _threshold(run: Run, usual: float) -> float:
    path = run["pretrain.warm_start"]
    if path != NO_FILE and (saved := _saved_threshold(path)) is not None:
        return saved
    if not run.source.needs_crashes:
        return round(RISK_AT_A_LIMIT - KEPT_MARGIN, 2)
    # Quantile regression leans to the median, so it scores the same danger lower.
    return round(usual * (0.7 if run["critic.type"] == "iqn" else 1), 2)


class ShieldSettings(Settings):
    type: Literal["none", "recovery", "blend", "filter"] = auto("none, recovery, blend or filter")
    threshold: Share = auto("the risk above which the shield acts", _threshold)
    target_risk: OpenShare | None = key(
        None, "after training, choose the threshold for this violation rate; its crashes count"
    )
    calibration_episodes: PositiveInt = auto(
        "for each threshold that target_risk tries",
        rule=lambda run, _: 2 * episodes_needed(run["shield.target_risk"] or 0.01),
    )
    candidates: Annotated[int, Field(ge=2, le=10_000)] = key(100, "actions that type filter draws")
    explore: bool = key(False, "the recovery policy samples its action during training")
    intervention_cost: NonNegativeFloat = auto(
        "taken off the learner's reward at each intervention",
        lambda run, usual: usual * (run["shield.type"] == "recovery"),
    )
    correction_cost: NonNegativeFloat = auto(
        "taken off the learner's reward, times a correction's mean square in half-ranges",
        lambda run, usual: usual * (run["shield.type"] == "recovery"),
    )

    def problems(self, run: Run) -> Problems:
        if self.target_risk is not None:
            yield (
                run["env.real"] or not run["online.steps"],
                "shield.target_risk tries ever bolder thresholds until they crash, after online "
                "training in a simulator. Set it to null, or raise online.steps without env.real.",
            )
            yield (
                self.calibration_episodes < (needed := episodes_needed(self.target_risk)),
                f"shield.target_risk {self.target_risk:g} needs at least {needed:,} "
                "shield.calibration_episodes. Raise that.",
            )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            self.type == "none",
            "shield.threshold shield.target_risk shield.intervention_cost shield.correction_cost",
            f"without a shield (method {run['method']})",
            refused=True,
        )
        for kind, name in (("filter", "shield.candidates"), ("recovery", "shield.explore")):
            yield Idle(self.type != kind, name, f"unless shield.type is {kind}", refused=True)
        yield Idle(
            self.target_risk is None,
            "shield.calibration_episodes",
            "without shield.target_risk",
            True,
        )
