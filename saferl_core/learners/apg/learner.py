"""Backpropagation through time: each update follows the policy along imagined paths."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import warn
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.settings import EnvSettings
from saferl_core.learners.apg.reward_model import RewardModel
from saferl_core.learners.apg.settings import ApgSettings
from saferl_core.learners.apg.stated_reward import StatedReward
from saferl_core.learners.experience import Experience
from saferl_core.learners.imitation import dither_of
from saferl_core.learners.learner import Learner
from saferl_core.nn.optimizers import Diagnostics, cosine_decay
from saferl_core.rollout.actors import Decision, View
from saferl_core.safety.twin.refits import Refits
from saferl_core.safety.twin.rollouts import Rollouts, clip_gradient, varied_rollouts

_SHARPNESS = 100.0  # of the risk's cost, which so sets in just before the shield must act
_GROWTH = 1.2  # of the real steps, after which the reward is fitted anew
# Of the reward's standard deviation: a model that overfits by more is not followed.
_MISLEADING = 0.35
_DECAY_SHARE = 0.5  # of the run, at its end, over which the learning rate falls
_SIMULATED_UPDATES = 300  # about as many as a run without a simulator makes in all
_UPDATES_AFTER_A_REFIT = 150  # with a simulator, whose runs may be too short to earn any
_BETAS = (0.7, 0.95)  # short memories, as each update changes where paths go
# A steep reward outbids any fixed cost of risk, and the agent then leans on its shield. So that
# cost is multiplied up until this share of the imagined steps is over the threshold.
_OVERRULED_SHARE = 0.03
# There the agent need not press on its shield to open new ground, and each intervention costs it.
_OVERRULED_SHARE_WITH_A_SIMULATOR = 0.005
_MULTIPLIER_RATE = 0.03  # of its logarithm, in an update
_LARGEST_MULTIPLIER = 8.0


class _ImaginedStep(NamedTuple):
    inputs: Tensor
    last_action: Tensor
    proposed: Tensor
    action: Tensor  # within reach of the last
    state: Tensor  # after the step
    felt: Tensor  # the actions that the actuators delivered


class Apg(Learner):
    """It maximises the mean of reward - λ risk_cost softplus(risk - threshold) -
    action_change_cost (Δ action)². Each path has its own member, noise and actuators, so the agent
    learns to tolerate what its shield does."""

    kind, is_off_policy = "apg", True
    resumable = (*Learner.resumable, "reward_model", "fitted_to", "idle_updates", "risk_multiplier")

    def __init__(self, settings: ApgSettings, experience: Experience) -> None:
        super().__init__(settings, experience)
        self._optimizer = self.trainer.optimizer(
            "actor",
            self.policy.parameters(),
            settings.learning_rate,
            settings.optimizer,
            betas=_BETAS,
            clip=1.0,
        )
        self.fitted_to = 0  # real steps that the reward was last fitted to
        self.risk_multiplier = 1.0
        self.idle_updates = 0  # that were left out for want of a model of the reward

    def meet_the_twin(
        self, refits: Refits, shielded: Agent, env: EnvSettings, from_logs: bool
    ) -> None:
        """Logs may have another reward, so nothing is learned from theirs."""
        self._refits, self._twin, self._shielded = refits, refits.twin, shielded
        self._from_logs, self._dither = from_logs, dither_of(self._agent, refits.real_steps())
        stated = StatedReward(env, refits.twin.task) if env.reward else None
        self.reward_model = RewardModel(refits.twin, stated)
        self._gather_the_steps()
        if len(self._known):  # now, before the machine moves
            self._fit_reward_model(self._known)
        if refits.has_a_simulator:
            print("Learning in the twin, from the simulator's states.", flush=True)
            self.task_policy.renormalise(self._agent.tensor(self._known.obs))
            self._practise(_SIMULATED_UPDATES)
        refits.on_a_new_shield = self._meet_a_new_shield

    def own_figures(self) -> dict[str, int]:
        return {"updates_without_a_reward_model": self.idle_updates} if self.idle_updates else {}

    def _meet_a_new_shield(self) -> None:
        if self._refits.has_a_simulator:
            self._gather_the_steps()
            self._practise(_UPDATES_AFTER_A_REFIT)

    def _practise(self, updates: int) -> None:
        """Beyond the updates that real steps earn."""
        for update in range(updates):
            self.update(update / updates)

    @torch.inference_mode()
    def act(self, view: View) -> Decision:
        """With the first data's dither, so that a refit can tell what each action does."""
        action = self.task_policy.act(self._agent.tensor(view.inputs(self._agent.layout)))
        action = action + self._dither * torch.randn_like(action)
        return Decision(self._agent.codec.decode(action).cpu().numpy())

    def observe(self, envs: np.ndarray, steps: TransitionsWithPast) -> None:
        self.experience.add(envs, steps)
        self.task_policy.renormalise(self._agent.tensor(steps.obs))

    def catch_up(self, steps: int, progress: float) -> list[Diagnostics]:
        if self.updates >= self.updates_due(steps):
            return []
        self._gather_the_steps()
        if len(self._known) >= _GROWTH * self.fitted_to:
            self._fit_reward_model(self._known)
        return super().catch_up(steps, progress)

    def update(self, progress: float) -> Diagnostics:
        if self.reward_model.overfit > _MISLEADING:
            self.idle_updates += 1
            return {}
        twin, online, steps = self._twin, self.experience.settings, self.settings.path_steps
        paths, starts_are_real = self._from_known_states()
        imagined = [self._imagine_a_step(paths) for _ in range(steps)]
        inputs, last, proposed, action, state, felt = map(torch.cat, zip(*imagined, strict=True))
        assert paths.others is not None
        reward, ending = self.reward_model(
            inputs, felt, twin.model.observe(state, paths.others.repeat(steps, 1))
        )
        safety, shield = self._shielded.safety, self._shielded.shield
        assert safety is not None and shield is not None
        excess = safety.risk(inputs, action) - shield.threshold
        cost = self.risk_multiplier * online.risk_cost * functional.softplus(excess, _SHARPNESS)
        if online.action_change_cost:
            cost = cost + online.action_change_cost * (proposed - last).square().mean(1)
        # Beyond a limit, or the edge of what it knows, the twin has nothing to teach.
        stays = (1 - ending) * (twin.margins(state.detach()).amin(1) > 0)
        alive = functional.pad(stays.view(steps, -1)[:-1], (0, 0, 1, 0), value=1).cumprod(0)
        loss = (alive.flatten() * (cost - self.experience.scale * reward)).mean()
        # The simulator's states reach into crashes, where any agent would be overruled.
        if (counted := (alive * starts_are_real).flatten()).any():
            self._steer_the_cost_of_risk(((counted * (excess > 0)).sum() / counted.sum()).item())
        lr_factor = cosine_decay(progress, _DECAY_SHARE)
        return self._optimizer.minimise(loss, lr_factor, imagined_reward=reward.detach())

    def _gather_the_steps(self) -> None:
        """The real ones come first, and then any of a simulator."""
        since = 0 if self._from_logs else None
        self._known = self._refits.known_steps(since)
        self._real_rows = len(self._refits.real_steps(since))

    def _steer_the_cost_of_risk(self, overruled: float) -> None:
        has_a_simulator = self._refits.has_a_simulator
        wanted = _OVERRULED_SHARE_WITH_A_SIMULATOR if has_a_simulator else _OVERRULED_SHARE
        error = min(overruled / wanted - 1, 1.0)
        multiplier = self.risk_multiplier * math.exp(_MULTIPLIER_RATE * error)
        self.risk_multiplier = min(max(multiplier, 1.0), _LARGEST_MULTIPLIER)
        self.note(risk_multiplier=self.risk_multiplier, imagined_intervention_rate=overruled)

    def _imagine_a_step(self, paths: Rollouts) -> _ImaginedStep:
        size, inputs = self._twin.codec.size, paths.inputs()
        last_action = paths.history[:, :size]
        logits = self.policy.forward(self.encoder.forward(inputs))[:, :size]
        proposed = clip_gradient(logits).tanh()
        action = paths.reachable(proposed)
        state = paths.step(proposed)
        return _ImaginedStep(inputs, last_action, proposed, action, state, paths.felt)

    def _fit_reward_model(self, steps: TransitionsWithPast) -> None:
        self.reward_model.fit(steps, self._refits.settings.dynamics_updates)
        self.fitted_to = len(steps)
        self.note(twin_reward_error=self.reward_model.overfit)
        if self.reward_model.overfit > _MISLEADING:
            warn(
                f"What {len(steps):,} steps show of the reward misses new episodes by "
                f"{self.reward_model.overfit:.0%} of its standard deviation, so the agent waits "
                "for more steps before it learns. State the reward in env.reward, if you can."
            )

    def _from_known_states(self) -> tuple[Rollouts, Tensor]:
        """Paths, and whether each starts from a real state.

        A set point is no part of the twin's state. It stays as it is along a path, and may have
        jumped to another of its real values just before.
        """
        twin, model, task, known = self._twin, self._twin.model, self._twin.task, self._known
        usable = np.flatnonzero(~broke_a_limit(task, known.obs, {}) & (known.step >= task.window))
        drawn = torch.randint(len(usable), (2, twin.whole_members(self.settings.batch_size)))
        rows = usable[drawn.numpy()]
        inputs, elsewhere = known.obs[rows]
        set_points = np.setdiff1d(np.arange(task.obs_size), twin.spec.entries)
        rate = (known.obs[:, set_points] != known.next_obs[:, set_points]).any(1).mean()
        stays = torch.rand(len(inputs), 1).numpy() < (1 - rate) ** self.settings.path_steps
        others = model.tensor(np.where(stays, inputs, elsewhere)[:, task.layout.obs])
        state = model.complete(model.readings_of(inputs))
        history, settings = model.history_of(inputs), self._refits.settings
        paths = varied_rollouts(twin, state, history, settings, others)
        return paths, model.tensor(rows[0] < self._real_rows)
