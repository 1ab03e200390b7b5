"""The `awr` section."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from saferl_core.common.settings import Idle, Problems, Run, Share, key
from saferl_core.nn.settings import NetworkSettings

Optimizer = Literal["adam", "sgd"]


class AwrSettings(NetworkSettings):
    round_steps: PositiveInt = key(2048, "steps between two rounds of learning")
    kept_steps: PositiveInt = key(
        50_000, "each round learns from the finished episodes among these"
    )
    trace_decay: Share = key(0.95, "the λ of TD(λ)")
    beta: PositiveFloat = key(1.0, "cloning weighs each row by exp(advantage / beta)")
    max_weight: PositiveFloat = key(20.0, "the most that cloning weighs a row")
    value_optimizer: Optimizer = key("adam", "adam, or sgd with momentum 0.9")
    value_learning_rate: PositiveFloat = key(1e-3, "of the value network")
    value_updates: PositiveInt = key(200, "in each round")
    actor_optimizer: Optimizer = key("adam", "adam, or sgd with momentum 0.9")
    actor_learning_rate: PositiveFloat = key(1e-3, "of the policy")
    actor_updates: PositiveInt = key(200, "in each round")
    noisy_layers: bool = key(False, "explore by learned noise in the policy's weights")

    def problems(self, run: Run) -> Problems:
        if run.part("online.learner").kind != "awr":
            return
        yield self._size_problem(run, "awr", 2)
        steps, penalty = run["online.steps"], run.part("penalty.type").kind
        yield (
            penalty in ("lagrangian", "decaying"),
            f"penalty.type {penalty} adds to an actor loss that follows a critic, and AWR "
            "has none. Use penalty.type reward or rcpo, or a shield.",
        )
        yield (penalty == "cost_limit", "AWR has no critic of cost. Use online.learner sac or ppo.")
        yield (
            0 < steps < self.round_steps,
            "online.steps is below awr.round_steps, so AWR would never learn. Raise online.steps.",
        )
        yield (
            run["online.buffer"] < min(steps, self.kept_steps),
            "online.buffer cannot hold awr.kept_steps. Raise the first or lower the second.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(run.part("online.learner").kind != "awr", "awr.*", "unless the learner is awr")
