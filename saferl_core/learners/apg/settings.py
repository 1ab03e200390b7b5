"""The `apg` section."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from saferl_core.common.settings import Idle, Problems, Run, auto, has_plant_twin, key
from saferl_core.nn.settings import NetworkSettings


class ApgSettings(NetworkSettings):
    batch_size: Annotated[int, Field(ge=2, le=65536)] = key(64, "imagined paths in each update")
    path_steps: Annotated[int, Field(ge=2, le=2000)] = auto(
        "of an imagined path, which must outlast the slowest motion; twice critic.twin.horizon",
        lambda run, _: 2 * run["critic.twin.horizon"],
    )
    update_ratio: PositiveFloat = key(0.03, "updates a real step")
    optimizer: Literal["adam", "soap"] = key("soap", "adam or soap")
    learning_rate: PositiveFloat = key(1e-3, "of the policy")

    def problems(self, run: Run) -> Problems:
        if run.part("online.learner").kind != "apg" or not (
            run["online.steps"] or run["env.simulator"]
        ):
            return
        yield self._size_problem(run, "apg", self.path_steps)
        yield (
            not has_plant_twin(run) or run["shield.type"] == "none",
            "online.learner apg learns in the twin and under the shield that twin_rrl fits to a "
            "task with env.limits. Use that method, or online.learner sac.",
        )
        yield (
            run["penalty.type"] != "none",
            "online.learner apg pays online.risk_cost, and no penalty. Use online.learner sac.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        in_use = run.part("online.learner").kind == "apg"
        yield Idle(not in_use, "apg.* env.reward", "unless online.learner is apg")
        yield Idle(
            in_use,
            "online.discount online.reward_scale online.normalize_rewards "
            "online.grace_steps shield.intervention_cost shield.correction_cost",
            "when online.learner is apg",
        )
