"""The `shield` section."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from saferl_core.common.settings import Idle, Run, Settings, Share, auto, key


def _threshold(run: Run, usual: float) -> float:
    if run["critic.source"] == "twin":
        return 0.6  # a margin of 0.1
    if run["critic.backup"] == "task":  # it expects no rescue, and scores higher
        usual = run.usual("shield.threshold for the task backup", usual)
    # Quantile regression leans to the median, so it scores the same danger lower.
    return round(usual * (0.7 if run["critic.type"] == "iqn" else 1), 2)


class ShieldSettings(Settings):
    type: Literal["none", "recovery", "filter"] = auto("none, recovery or filter", "none")
    threshold: Share = auto("the risk above which the shield acts", 0.3, _threshold)
    candidates: Annotated[int, Field(ge=2, le=10_000)] = key(100, "the filter's draws")
    explore: bool = key(False, "the recovery policy samples its action during training")
    intervention_cost: NonNegativeFloat = auto(
        "taken off the learner's reward at each intervention",
        0.0,
        lambda run, usual: usual * (run["shield.type"] == "recovery"),
    )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            self.type == "none",
            "shield.threshold shield.intervention_cost",
            f"without a shield (method {run['method']})",
            refused=True,
        )
        for kind, name in (("filter", "shield.candidates"), ("recovery", "shield.explore")):
            yield Idle(self.type != kind, name, f"unless shield.type is {kind}", refused=True)
