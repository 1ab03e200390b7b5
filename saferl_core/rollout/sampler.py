"""The samplers, for use from Python."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import require_suitable
from saferl_core.common.errors import SaferlError
from saferl_core.common.parsing import parse_as
from saferl_core.common.settings import Seed, Settings
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.settings import EnvSettings
from saferl_core.rollout import actors
from saferl_core.rollout.actors import Actor, Decision, View
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.factory import describe, make_envs
from saferl_core.rollout.seeds import Purpose
from saferl_core.rollout.settings import FRAME_SIZE, SampleSettings
from saferl_core.rollout.transforms import time_major

Policy = Agent | Callable[[View], Decision | np.ndarray] | None


class WholeEpisodes(NamedTuple):
    transitions: Transitions
    ids: np.ndarray
    returns: np.ndarray


class _Arguments(Settings):
    seed: Seed = 0
    env: EnvSettings = EnvSettings()
    sample: SampleSettings = SampleSettings()


class Sampler:
    """A policy is a saved agent, a function of a View, or None for random actions.

    Other keywords are `env.*` params.
    """

    def __init__(
        self,
        task_id: str,
        *,
        envs: int = 1,
        seed: int = 0,
        episode_limit: int | None = None,
        exploration: float = 1.0,
        action_noise: float = 0.0,
        hold: int = 1,
        state_size: int = 0,
        frames: bool = False,
        info_keys: Sequence[str] = (),
        **env_params: Any,
    ) -> None:
        sample = {"envs": envs, "episode_limit": episode_limit, "hold": hold}
        sample_noise = {"exploration": exploration, "action_noise": action_noise}
        params = parse_as(
            _Arguments,
            {"seed": seed, "env": {"id": task_id, **env_params}, "sample": sample | sample_noise},
        )
        self._settings, self._task = params.sample, describe(params.env)
        if self._task.real:
            raise SaferlError(
                "A Sampler has no shield, so it refuses real=True, and so a task with stop(). For "
                "a simulator, pass real=False."
            )
        if info_keys and not backend_of(self._task).has_info:
            raise SaferlError("The fast backend has no `info`. Pass backend='reference'.")
        self._envs = make_envs(self._task, params.env, envs, 0, info_keys, frames)
        self._collector = Collector(
            self._envs, seed, Purpose.SAMPLING, episode_limit, state_size, (), FRAME_SIZE * frames
        )
        self._rng = np.random.default_rng(seed)
        self._stream = torch.Generator().manual_seed(seed).get_state()
        self._random = actors.RandomActor(self._task.actions, envs, hold, self._rng)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._envs.close()

    def steps(self, policy: Policy, count: int) -> Transitions:
        """Exactly `count` steps. Episodes go on in the next call."""
        collector, actor, tables = self._collector, self._actor(policy), []
        collector.quota, end = None, collector.steps + _positive(count)
        while collector.steps < end:
            tables.append(collector.step(actor, at_most=end - collector.steps))
        return Transitions.concatenate(tables)

    def episodes(self, policy: Policy, count: int) -> WholeEpisodes:
        """Exactly `count` new episodes, each played to its end."""
        table, _ = self._play(self._actor(policy), count, bootstrap=False)
        ids, index = np.unique(table.episode, return_inverse=True)
        return WholeEpisodes(table, ids, np.bincount(index, table.reward))

    def horizon(self, policy: Policy, count: int, length: int) -> dict[str, np.ndarray]:
        """`count` new episodes as columns [length, count, ...], with a `valid` mask.

        `bootstrap` [count] is the policy's value of the last observation of each episode that was
        cut short (NaN if it gave none), and 0 for one that terminated.
        """
        collector, usual = self._collector, self._collector.limit
        collector.limit = min(usual, _positive(length))
        try:
            table, values = self._play(self._actor(policy), count, bootstrap=True)
        finally:
            collector.limit = usual
        return time_major(table, length) | {"bootstrap": values}

    def split(self, obs: np.ndarray) -> dict[str, np.ndarray]:
        """Flat observations as their named parts, such as the keys of a Dict space."""
        return {name: obs[..., columns] for name, columns in self._task.columns().items()}

    def _play(self, actor: Actor, count: int, bootstrap: bool) -> tuple[Transitions, np.ndarray]:
        collector, tables, values = self._collector, [], np.zeros(_positive(count), np.float32)
        collector.abandon()
        first, collector.quota = collector.started, collector.started + count
        while not collector.exhausted:
            tables.append(step := collector.step(actor))
            if bootstrap and step.truncated.any():
                value = actor(collector.view(collector.rows[step.truncated])).value
                values[step.episode[step.truncated] - first] = np.nan if value is None else value
        table = Transitions.concatenate(tables)
        return table[table.episode_order()], values

    def _on_own_stream(self, act: Callable[[View], Any], view: View) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._stream)
            decision, self._stream = act(view), torch.get_rng_state()
        return decision

    def _actor(self, policy: Policy) -> Actor:
        chosen: Callable[[View], Decision | np.ndarray]
        if isinstance(policy, Agent):
            require_suitable(policy, self._task, "This agent")
            policy.require_fit()
            own = actors.task_actor if policy.task_policy else actors.recovery_actor
            level = self._settings.exploration
            chosen = actors.shielded(own(policy, level), policy, exploring=level > 0)
        else:
            chosen = policy or self._random

        def actor(view: View) -> Decision:
            result = (
                self._on_own_stream(chosen, view) if isinstance(policy, Agent) else chosen(view)
            )
            decision = result if isinstance(result, Decision) else Decision(result)
            decision.action = np.asarray(decision.action, np.float32).reshape(len(view.env), -1)
            return decision

        return actors.noisy(actor, self._task.actions, self._rng, 0, self._settings.action_noise)


def _positive(count: int) -> int:
    if count < 1:
        raise SaferlError(f"Ask for at least 1 step or episode, not {count}.")
    return count
