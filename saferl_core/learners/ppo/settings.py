"""The `online.ppo` keys."""

from collections.abc import Iterator
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from saferl_core.common.settings import Idle, OpenShare, Problems, Run, Share, auto, key
from saferl_core.nn.settings import NetworkSettings


class PpoSettings(NetworkSettings):
    round_steps: PositiveInt = auto("new steps that each round learns from")
    epochs: PositiveInt = auto("passes over a round's steps, at most")
    target_kl: PositiveFloat = key(0.02, "the policy stops once it has moved this far in a round")
    clip: OpenShare = key(0.2, "of the ratio of new to old probability")
    trace_decay: Share = auto("the λ of generalised advantages")
    entropy_bonus: NonNegativeFloat = key(0.0, "beside advantages of standard deviation 1")
    optimizer: Literal["adam", "soap"] = auto("adam, or soap, whose steps cost more and do more")
    actor_learning_rate: PositiveFloat = key(3e-4, "of the policy's optimiser")
    value_learning_rate: PositiveFloat = auto("of the value networks' optimiser")

    def problems(self, run: Run) -> Problems:
        if run.part("online.learner").kind != "ppo":
            return
        yield self._size_problem(run, "online.ppo", 3)
        steps, penalty = run["online.steps"], run.part("penalty.type").kind
        yield (
            penalty in ("lagrangian", "decaying"),
            f"penalty.type {penalty} adds to an actor loss that follows a critic, and PPO has "
            "none. Use penalty.type cost_limit, reward or rcpo, or a shield.",
        )
        yield (
            getattr(run.part("online.learner"), "needs_a_cost_limit", False)
            and penalty != "cost_limit",
            "This online.learner keeps a limit on cost. Set penalty.type to cost_limit.",
        )
        yield (
            steps > 0 and steps - run["online.warmup"] < self.round_steps,
            "online.steps is below online.ppo.round_steps, so PPO would never learn. Raise it.",
        )
        yield (
            run["online.buffer"] < min(steps, 2 * self.round_steps),
            "online.buffer must hold twice online.ppo.round_steps. Raise it.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            run.part("online.learner").kind != "ppo", "online.ppo.*", "unless the learner is ppo"
        )
