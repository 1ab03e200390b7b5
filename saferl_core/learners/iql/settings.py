"""The `iql` section."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from saferl_core.common.settings import (
    NO_FILE,
    Discount,
    OpenShare,
    Problems,
    Rate,
    Run,
    Text,
    auto,
    has_plant_twin,
    key,
    none_if_real,
)
from saferl_core.learners.settings import Milestones
from saferl_core.nn.settings import NetworkSettings


class IqlSettings(NetworkSettings):
    learner: Text = auto("iql; bc_safe or cost_iql, which keep penalty.cost_limit; or module:Class")
    updates: NonNegativeInt = auto("0 skips IQL")
    use_replay: bool = key(True, "learn from the online agent's replay")
    files: Text = key(NO_FILE, "your own data to learn from, a file or a folder")
    discount: Discount = key(0.99, "of reward")
    expectile: OpenShare = key(0.7, "of the value; higher trusts the best action more")
    beta: PositiveFloat = key(3.0, "cloning weighs each row by exp(beta advantage)")
    max_weight: PositiveFloat = key(100.0, "the most that cloning weighs a row")
    reward_scale: PositiveFloat | None = auto(
        "from the task's reward to the learner's; null, for a plant's twin: by the data",
        lambda run, usual: None if has_plant_twin(run) else usual,
    )
    evaluations: Milestones = key(
        0, "evenly spaced, on their own episodes; their crashes count", cap=none_if_real
    )
    evaluation_episodes: PositiveInt = key(8, "in each periodic evaluation")
    snapshots: Milestones = key(0, "evenly spaced agents to keep")
    warm_start: Text = key(NO_FILE, "a saved IQL agent whose policy training starts from")
    learning_rate: PositiveFloat = auto("of Adam")
    polyak: Rate = auto("how fast the target network follows")

    def problems(self, run: Run) -> Problems:
        yield self._size_problem(run, "iql", 4 * bool(self.updates))
        has_data = self.files != NO_FILE or (self.use_replay and run["online.steps"])
        yield (
            self.updates > 0 and not has_data,
            "IQL has no data without the online replay. Set iql.files, or iql.updates to 0.",
        )
