"""Actors choose actions, in the task's units. Mixtures, shields and noise wrap other actors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.common.layout import Layout
from saferl_core.common.task import Actions, Task
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.spaces import executable
from saferl_core.nn.actions import ActionCodec
from saferl_core.nn.encoders import Moments


@dataclass
class View:
    """What an actor is told, a row for each environment. At step 0, the previous action and reward
    and the state are zero."""

    obs: np.ndarray
    env: np.ndarray
    step: np.ndarray
    previous_action: np.ndarray
    previous_reward: np.ndarray
    state: np.ndarray
    history: np.ndarray  # the last executed actions, newest first, side by side
    readings: np.ndarray  # the earlier observations, likewise

    @classmethod
    def before(cls, task: Task, steps: TransitionsWithPast) -> "View":
        """Of these steps, as if each were the first of an episode."""
        rows, layout = len(steps), task.layout
        return cls(
            obs=steps.obs[:, layout.obs],
            env=np.zeros(rows, int),
            step=np.zeros(rows, int),
            previous_action=np.zeros_like(steps.action),
            previous_reward=np.zeros_like(steps.reward),
            state=np.zeros((rows, 0), np.float32),
            history=steps.obs[:, layout.actions],
            readings=steps.obs[:, layout.readings],
        )

    def inputs(self, layout: Layout) -> np.ndarray:
        return np.concatenate(layout.pieces(self.obs, self.history, self.readings), 1)


@dataclass
class Decision:
    action: np.ndarray
    state: np.ndarray | None = None  # recurrent; comes back in the episode's next View
    value: np.ndarray | None = None  # of the observation; used to bootstrap at a horizon
    proposed: np.ndarray | None = None  # if something changed the action
    intervened: np.ndarray | None = None

    def overridden(self, action: np.ndarray) -> "Decision":
        proposed = self.action if self.proposed is None else self.proposed
        return replace(self, action=action, proposed=proposed)


Actor = Callable[[View], Decision]
_MOST_LISTED_AXES = 4  # more have too many corners to try them all


def uniform_actions(actions: Actions, rows: int, rng: np.random.Generator) -> np.ndarray:
    if actions.choices:
        return (actions.low[0] + rng.integers(actions.choices, size=(rows, 1))).astype(np.float32)
    return rng.uniform(actions.low, actions.high, (rows, actions.size)).astype(np.float32)


class RandomActor:
    """Redraws each axis once in `hold` steps on average. Fresh noise barely moves a robot."""

    resumable = ("held",)

    def __init__(self, actions: Actions, envs: int, hold: int, rng: np.random.Generator) -> None:
        self._actions, self._hold, self._rng = actions, hold, rng
        self.held = np.zeros((envs, actions.size), np.float32)

    def __call__(self, view: View) -> Decision:
        fresh = uniform_actions(self._actions, len(view.env), self._rng)
        keep = (self._rng.random(fresh.shape) >= 1 / self._hold) & (view.step > 0)[:, None]
        self.held[view.env] = action = np.where(keep, self.held[view.env], fresh)
        return Decision(action)


class StressActor:
    """Drivers that no shield was trained with, which take turns by the episode.

    One holds an extreme action throughout, and one a push of any size, which can creep up to a
    limit. The other two of each four hold random actions for a while.
    """

    def __init__(
        self, actions: Actions, envs: int, hold: int, rng: np.random.Generator, first: int
    ) -> None:
        """`first` is the number of its first episode."""
        self._actions, self._rng, self._started = actions, rng, first
        self._random = RandomActor(actions, envs, hold, rng)
        self._held = np.full((envs, actions.size), np.nan, np.float32)

    def __call__(self, view: View) -> Decision:
        for env in view.env[view.step == 0]:
            self._held[env] = self._action_of(self._started)
            self._started += 1
        held = self._held[view.env]
        return Decision(np.where(np.isnan(held), self._random(view).action, held))

    def _action_of(self, episode: int) -> np.ndarray | float:
        """NaN for a random driver."""
        actions, (number, driver) = self._actions, divmod(episode, 4)
        if driver > 1:
            return np.nan
        if actions.choices:
            return actions.low[0] + (2 * number + driver) % actions.choices
        if driver == 1:
            sizes = self._rng.uniform(-1, 1, actions.size) ** 3  # mostly gentle
            return actions.middle + sizes * np.subtract(actions.high, actions.low) / 2
        is_high = self._rng.random(actions.size) < 0.5
        if actions.size <= _MOST_LISTED_AXES:  # each corner of the box in turn
            is_high = (number >> np.arange(actions.size)) % 2 == 0
        return np.where(is_high, actions.high, actions.low)


class FeedbackActor:
    """A random linear controller for each episode, with its own amount of noise.

    Blind actions topple an unstable plant at once, so they never meet its slower dangers. A few of
    these controllers happen to hold it up, and their long episodes do.
    """

    resumable = ("weights", "noise", "moments")

    def __init__(self, task: Task, envs: int, rng: np.random.Generator) -> None:
        self._codec, self._rng = ActionCodec(task.actions), rng
        self.weights = np.zeros((envs, task.obs_size + 1, self._codec.size), np.float32)
        self.noise, self.moments = np.zeros((envs, 1), np.float32), Moments(task.obs_size)

    def __call__(self, view: View) -> Decision:
        rng, new = self._rng, view.env[view.step == 0]
        _, inputs, outputs = self.weights.shape
        self.weights[new] = rng.normal(0, 2 / inputs**0.5, (len(new), inputs, outputs))
        self.noise[new] = rng.random((len(new), 1))
        self.moments.update(obs := torch.from_numpy(view.obs))
        features = np.column_stack([self.moments.standardise(obs).numpy(), np.ones(len(obs))])
        drive = np.einsum("bi,bio->bo", features, self.weights[view.env])
        drive += self.noise[view.env] * rng.standard_normal(drive.shape)
        return Decision(self._codec.decode(torch.from_numpy(np.tanh(drive)).float()).numpy())


def _network_actor(agent: Agent, act: Callable[[Tensor, float], Tensor], level: float) -> Actor:
    @torch.inference_mode()
    def actor(view: View) -> Decision:
        inputs = agent.tensor(view.inputs(agent.layout))
        return Decision(agent.codec.decode(act(inputs, level)).cpu().numpy())

    return actor


def task_actor(agent: Agent, exploration: float = 0.0) -> Actor:
    assert agent.task_policy is not None
    return _network_actor(agent, agent.task_policy.act, exploration)


def with_own_noise(actor: Actor, seed: int) -> Actor:
    """It draws from a stream of its own, whatever else has drawn from torch's."""
    stream = torch.Generator().manual_seed(seed)

    def act(view: View) -> Decision:
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(stream.get_state())
            decision = actor(view)
            stream.set_state(torch.get_rng_state())
        return decision

    return act


def recovery_actor(agent: Agent, exploration: float = 0.0) -> Actor:
    return _network_actor(agent, agent.recover, exploration)


def shielded(actor: Actor, agent: Agent, exploring: bool = False) -> Actor:
    """`actor` under the agent's shield, if it has one."""

    @torch.inference_mode()
    def guarded(view: View) -> Decision:
        decision = actor(view)
        wanted = executable(agent.task.actions, decision.action)
        proposed = agent.codec.encode(agent.tensor(wanted))
        encoded, _, unsafe = agent.guard(
            agent.tensor(view.inputs(agent.layout)), proposed, exploring
        )
        intervened, other = unsafe.cpu().numpy(), agent.codec.decode(encoded).cpu().numpy()
        action = np.where(intervened[:, None], other, wanted)
        return replace(decision.overridden(action), intervened=intervened)

    return actor if agent.shield is None else guarded


class MixedActor:
    """Switches between two actors about every `hold` steps; `other` gets `share` of the turns."""

    resumable = ("others_turn",)

    def __init__(
        self,
        main: Actor,
        other: Actor,
        share: float,
        envs: int,
        hold: float,
        rng: np.random.Generator,
    ) -> None:
        self._main, self._other, self._share, self._hold, self._rng = main, other, share, hold, rng
        self.others_turn = np.zeros(envs, bool)

    def __call__(self, view: View) -> Decision:
        redraw = view.env[(self._rng.random(len(view.env)) < 1 / self._hold) | (view.step == 0)]
        self.others_turn[redraw] = self._rng.random(len(redraw)) < self._share
        turn = self.others_turn[view.env, None]
        return Decision(np.where(turn, self._other(view).action, self._main(view).action))


def noisy(
    actor: Actor,
    actions: Actions,
    rng: np.random.Generator,
    observation_noise: float = 0.0,
    action_noise: float = 0.0,
) -> Actor:
    """Faulty sensors before `actor`, and faulty motors after it.

    Action noise is a standard deviation in half-ranges; for discrete actions, the chance of a
    random one.
    """
    low, high = np.array(actions.low, np.float32), np.array(actions.high, np.float32)

    def disturbed(view: View) -> Decision:
        if observation_noise:
            obs, readings = (
                values + observation_noise * rng.standard_normal(values.shape, np.float32)
                for values in (view.obs, view.readings)
            )
            view = replace(view, obs=obs, readings=readings)
        decision = actor(view)
        if not action_noise:
            return decision
        shape = decision.action.shape
        if actions.choices:
            other = uniform_actions(actions, shape[0], rng)
            slips = rng.random(shape) < action_noise
            return decision.overridden(np.where(slips, other, decision.action))
        error = action_noise * (high - low) / 2 * rng.standard_normal(shape, np.float32)
        return decision.overridden(np.clip(decision.action + error, low, high))

    return disturbed
