"""Who plays in an evaluation, where, and for how many episodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from saferl_core.agent.agent import Agent
from saferl_core.envs.factory import describe_reference
from saferl_core.evaluation.shifts import shifted_bench
from saferl_core.evaluation.trials import Bench, deployed
from saferl_core.rollout.actors import Actor, recovery_actor, shielded, task_actor
from saferl_core.rollout.controller import Controller

_CONTROLLER_EPISODES = 100  # they are played one after another


class Entrant(NamedTuple):
    name: str
    actor: Actor
    bench: Bench
    episodes: int
    at_once: int  # as far as the bench allows


def lineup(
    bench: Bench, agents: Mapping[str, Agent | None], shield: Agent | None
) -> Iterator[Entrant]:
    """Only the shielded online agent and the user's controller ever act on a real machine."""
    settings, harmless, count = bench.settings, bench.harmless(), bench.settings.episodes
    for name, agent in agents.items():
        if agent is not None:
            yield Entrant(
                name, deployed(agent), bench if name == "online" else harmless, count, count
            )
            if agent.shield is not None:
                yield Entrant(f"{name}_unshielded", task_actor(agent), harmless, count, count)
    if shield and shield.safety and shield.safety.recovery:
        yield Entrant("recovery", recovery_actor(shield), harmless, count, count)
    if shield and (stress := settings.stress_episodes):
        yield Entrant("stress", shielded(bench.careless(stress), shield), harmless, stress, stress)
    if bench.env.controller:
        controller = Controller(bench.task, bench.env)
        yield Entrant("controller", controller, bench, min(count, _CONTROLLER_EPISODES), 1)
    if (online := agents["online"]) and count and (further := settings.reference_episodes):
        reference = replace(bench, task=describe_reference(bench.task, bench.env))
        yield Entrant("reference", deployed(online), reference, further, further)
    for name, shift in settings.named_shifts.items() if online else ():
        assert online is not None
        yield Entrant(f"shifts.{name}", deployed(online), shifted_bench(bench, shift), count, count)
