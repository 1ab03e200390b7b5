"""Short episodes of the learner in the twin, from real states (Janner et al., 2019)."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import warn
from saferl_core.common.settings import NO_FILE
from saferl_core.config.params import Params
from saferl_core.datasets.margins import broke_a_limit
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.learners.experience import IMAGINED_ENVS, Experience
from saferl_core.learners.probation import Driver
from saferl_core.nn.descent import Diagnostics
from saferl_core.nn.encoders import short_way
from saferl_core.safety.twin.dynamics import Dynamics, deviation_of
from saferl_core.safety.twin.parts import Model
from saferl_core.safety.twin.refits import Refits
from saferl_core.safety.twin.rollouts import Rollouts, varied_rollouts
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin
from saferl_core.training.stated_reward import StatedReward

STEPS_A_ROUND = 200  # real steps between two rounds: about an episode
_STEPS = 30  # of a round, over which the twin's errors stay small
_TRIAL_HORIZONS = 2  # over which a driver is judged: time for a detour to pay
_POOR_REWARD = 0.5  # of the reward's deviation: a model that misses by more would mislead


def _sensor_noise(twin: Twin) -> np.ndarray:
    """At most: the model's error in each of the machine's own entries."""
    model = twin.model
    return (
        ((model.dynamics.error[0, : model.size] * ~model.exogenous) @ model.placing).cpu().numpy()
    )


class SetPoints:
    """The entries that are no part of the twin's state, and how they really jump."""

    def __init__(self, entries: list[int], model: Model, steps: Transitions) -> None:
        self._rate = float((steps.obs != steps.next_obs)[:, entries].any(1).mean())
        self._seen = model.tensor(steps.obs[:, model.task.layout.obs])

    def jump(self, rollouts: Rollouts, steps: int = 1) -> None:
        """As they would within so many steps, each to values that they have had."""
        assert rollouts.others is not None
        drawn = self._seen[torch.randint(len(self._seen), (len(rollouts.others),))]
        stays = torch.rand_like(drawn[:, :1]) < (1 - self._rate) ** steps
        rollouts.others = torch.where(stays, rollouts.others, drawn)


class Imagining:
    """Each episode has its own actuators, so the agent learns to tolerate what its shield does.

    Nothing is imagined in a twin that is not trusted, or for a task that ends at a goal, which the
    twin would run past.
    """

    resumable = ("reward", "reward_fitted_at", "played_at", "is_sound")

    def __init__(
        self, params: Params, refits: Refits, agent: Agent, experience: Experience
    ) -> None:
        assert experience.imagined is not None
        settings, twin = params.critic.twin.bearing(refits.findings["gain_error"]), refits.twin
        experience.set_points = sorted(set(range(twin.task.obs_size)) - set(twin.spec.entries))
        self._set_points, self._from_logs = experience.set_points, params.sample.files != NO_FILE
        self._settings, self._refits, self._agent = settings, refits, agent
        self._real, self._imagined = experience.replay, experience.imagined
        self._twin, self._warmup = refits.twin, max(1, experience.settings.warmup)
        layout = self._twin.task.layout
        inputs = layout.size + layout.action_size
        self.reward = Dynamics(inputs, 1, settings.members, keeps_slope=False).to(agent.device)
        self.reward_fitted_at = self.played_at = -STEPS_A_ROUND
        self.is_sound = False
        self._stated = StatedReward(params.env, twin.task) if params.env.reward else None
        if self._stated and not self._from_logs:  # now, before the machine moves
            self._fit_reward(refits.real_steps())

    @property
    def due(self) -> bool:
        return self._reward_is_stale or self._real.added >= self.played_at + STEPS_A_ROUND

    def catch_up(self) -> Diagnostics:
        steps = self._real_steps()
        if refitted := self._reward_is_stale:
            self._fit_reward(steps)
        error = 0.0 if self._stated else self.reward.relative_error.item()
        has_goal = steps.terminated & ~steps.violated
        self.is_sound = bool(self._refits.trusted and error <= _POOR_REWARD and not has_goal.any())
        self.played_at = self._real.added
        if not self.is_sound:
            self._imagined.clear()
        elif self._is_learning:
            self.play()
        if refitted and self._is_learning and error > _POOR_REWARD:
            warn(
                f"Observation and action leave {error:.0%} of the reward's deviation "
                "unexplained, so until the next refit the agent learns from real steps alone."
            )
        return {"twin_reward_error": error} if refitted else {}

    def forget_rewards(self) -> None:
        """Real steps have belied the model of the reward, so the next round fits it anew."""
        self.reward_fitted_at = -STEPS_A_ROUND
        self._imagined.clear()

    def judge(self) -> Callable[[Driver], float] | None:
        """It gives a driver's mean reward in deviations. All get the same starts and noise."""
        return partial(self._mean_reward, self._real.added) if self.is_sound else None

    @property
    def _is_learning(self) -> bool:
        return self._real.added >= self._warmup

    @property
    def _reward_is_stale(self) -> bool:
        return self.reward_fitted_at < max(self._refits.fitted_at, self._warmup * self._is_learning)

    def _real_steps(self) -> Transitions:
        """Logs may have another reward, so no update learns from theirs."""
        if self._from_logs and self._is_learning:
            return self._real.table[: len(self._real)]
        return self._refits.real_steps()

    def _fit_reward(self, steps: Transitions) -> None:
        model, rewards = self._twin.model, self._twin.model.tensor(steps.reward[:, None])
        if self._stated:
            if self._is_learning or not self._from_logs:
                self._stated.require_agreement(steps, _sensor_noise(self._twin))
            self.reward.output_deviation[:] = deviation_of(rewards)
        else:
            inputs = self._reward_inputs(model.tensor(steps.obs), model.actions_of(steps))
            self.reward.fit(inputs, rewards, self._settings.dynamics_updates)
        self.reward_fitted_at = self._real.added

    def _reward_inputs(self, inputs: Tensor, actions: Tensor) -> Tensor:
        layout, model = self._twin.task.layout, self._twin.model
        obs = inputs[:, layout.obs].clone()
        changes = inputs[:, layout.readings] - obs.repeat(1, layout.window)
        periods = model.tensor(self._twin.task.periods * layout.window)
        obs[:, list(model.spec.entries)] = model.near(
            model.centres, obs[:, list(model.spec.entries)]
        )
        return torch.cat([obs, short_way(changes, periods), actions], 1)

    def _from_real_states(self, settings: TwinSettings) -> tuple[Rollouts, SetPoints]:
        twin, model, task, steps = self._twin, self._twin.model, self._twin.task, self._real_steps()
        inputs = steps.obs[~broke_a_limit(task, steps.obs, {}) & (steps.step >= task.window)]
        inputs = inputs[torch.randint(len(inputs), (twin.whole_members(IMAGINED_ENVS),)).numpy()]
        state, others = model.complete(model.readings_of(inputs)), inputs[:, task.layout.obs]
        history = model.history_of(inputs)
        rollouts = varied_rollouts(twin, state, history, settings, model.tensor(others))
        return rollouts, SetPoints(self._set_points, model, steps)

    def _reward_of(self, inputs: Tensor, rollouts: Rollouts) -> Tensor:
        """Of the step that they have just taken."""
        if self._stated:
            model, codec = self._twin.model, self._twin.codec
            after = model.observe(rollouts.state, rollouts.others)
            action = codec.centre + codec.radius * rollouts.felt[:, : codec.size]
            return model.tensor(self._stated(after.cpu().numpy(), action.cpu().numpy()))
        return self.reward.forward(self._reward_inputs(inputs, rollouts.felt), noise=0)[:, 0]

    @torch.no_grad()
    def _mean_reward(self, seed: int, driver: Driver) -> float:
        as_it_is = self._settings.model_copy(update={"gain_error": 0.0, "delay": 0})
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            (rollouts, set_points), rewards = self._from_real_states(as_it_is), []
            for _ in range(_TRIAL_HORIZONS * self._settings.horizon):
                inputs = rollouts.inputs()
                rollouts.step(self._agent.guard(inputs, driver(inputs))[0])
                rewards.append(self._reward_of(inputs, rollouts))
                set_points.jump(rollouts)
        return (torch.stack(rewards).mean() / self.reward.output_deviation).item()

    @torch.no_grad()
    def play(self) -> None:
        rollouts, set_points = self._from_real_states(self._settings)
        set_points.jump(rollouts, _STEPS)  # all at the start, as the learner takes them for steady
        running = np.arange(IMAGINED_ENVS)
        for step in range(_STEPS):
            table = self._step(rollouts, step)[running]
            self._imagined.add(running, table)
            running = running[~table.terminated]
        self._imagined.truncate_open_episodes()

    def _step(self, rollouts: Rollouts, step: int) -> Transitions:
        agent, twin, inputs = self._agent, self._twin, rollouts.inputs()
        assert agent.pilot is not None
        wish = agent.pilot.act(inputs, exploration=1.0)
        action, _, intervened = agent.guard(inputs, wish, exploring=True)
        state = rollouts.step(action)
        crashed = twin.clearances(state, widened=False).amin(1) < 0
        columns = {
            "obs": inputs,
            "proposed": agent.codec.decode(wish),
            "action": agent.codec.decode(action),
            "reward": self._reward_of(inputs, rollouts),
            "cost": crashed,
            "next_obs": rollouts.inputs(),
            "terminated": crashed,
            "truncated": torch.zeros_like(crashed),
            "intervened": intervened,
            "episode": torch.arange(len(state)),
            "step": torch.full((len(state),), step + 1),  # each goes on from a real step
        }
        values = state[:, twin.model.width :].T
        columns |= dict(zip(map(info_column, twin.task.info_keys), values, strict=True))
        return Transitions.from_columns({name: c.cpu().numpy() for name, c in columns.items()})
