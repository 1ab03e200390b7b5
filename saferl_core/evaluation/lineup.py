"""Who plays in an evaluation, where, and for how many episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from saferl_core.agent.agent import Agent
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.shifts import shifted_bench
from saferl_core.evaluation.trials import Bench
from saferl_core.rollout.actors import Actor, recovery_actor, shielded, task_actor, with_own_noise
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.factory import describe_reference

_CONTROLLER_EPISODES = 100  # they are played one after another

# For these environments, and the episodes from this number on.
Driver = Callable[[Envs, int], Actor]


class Entrant(NamedTuple):
    name: str
    driver: Driver
    bench: Bench
    episodes: int
    at_once: int  # as far as the bench allows
    conditions: object = None  # whatever tells it from another of this name
    model: Agent | None = None  # whose standing its episodes bear on


def _always(actor: Actor) -> Driver:
    return lambda envs, first: actor


def _policy(bench: Bench, agent: Agent, has_its_shield: bool, envs: Envs, first: int) -> Actor:
    actor = task_actor(agent)
    if bench.settings.exploration:
        seed = np.random.SeedSequence([bench.seed, first]).generate_state(1).item()
        actor = with_own_noise(task_actor(agent, exploration=1.0), seed)
    return shielded(actor, agent) if has_its_shield else actor


def _stressed(bench: Bench, guarded: Agent, envs: Envs, first: int) -> Actor:
    return shielded(bench.stress_driver(envs.count, first), guarded)


def _controller(bench: Bench, envs: Envs, first: int) -> Actor:
    return Controller(bench.task, bench.env, envs)


def lineup(
    bench: Bench, agents: Mapping[str, Agent | None], guarded: Agent | None
) -> Iterator[Entrant]:
    """Only the shielded online agent and the user's controller ever act on a real machine."""
    settings, harmless, count = bench.settings, bench.harmless(), bench.settings.episodes
    for name, agent in agents.items():
        if agent is not None:
            place = bench if name == "online" else harmless
            yield Entrant(
                name, partial(_policy, bench, agent, True), place, count, count, model=agent
            )
            if agent.shield is not None:
                yield Entrant(
                    f"{name}_unshielded",
                    partial(_policy, bench, agent, False),
                    harmless,
                    count,
                    count,
                )
    if guarded and guarded.safety and guarded.safety.recovery:
        yield Entrant("recovery", _always(recovery_actor(guarded)), harmless, count, count)
    if guarded and (stress := settings.stress_episodes):
        yield Entrant(
            "stress", partial(_stressed, bench, guarded), harmless, stress, stress, model=guarded
        )
    if bench.env.controller:
        episodes = min(count, _CONTROLLER_EPISODES)
        yield Entrant("controller", partial(_controller, bench), bench, episodes, 1)
    if (online := agents["online"]) is None:
        return
    driver = partial(_policy, bench, online, True)
    if count and (further := settings.reference_episodes):
        reference = replace(bench, task=describe_reference(bench.task, bench.env))
        yield Entrant("reference", driver, reference, further, further, model=online)
    for name, shift in settings.named_shifts.items():
        place = shifted_bench(bench, shift)
        yield Entrant(f"shifts.{name}", driver, place, count, count, repr(shift), online)
