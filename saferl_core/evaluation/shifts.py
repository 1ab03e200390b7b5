"""Conditions that an agent was not trained in."""

from dataclasses import replace

import numpy as np

from saferl_core.evaluation.settings import Shift
from saferl_core.evaluation.trials import Bench
from saferl_core.rollout.actors import Actor, Decision, View


def shifted_bench(bench: Bench, shift: Shift) -> Bench:
    noise = shift.model_dump(include={"observation_noise", "action_noise"}, exclude_none=True)
    steps = shift.episode_steps or bench.task.max_episode_steps
    return replace(
        bench.harmless(),
        task=bench.task.model_copy(update={"max_episode_steps": steps}),
        env=bench.env.model_copy(update={"kwargs": bench.env.kwargs | shift.kwargs}),
        settings=bench.settings.model_copy(update=noise),
    )


def through_actuators(actor: Actor, shift: Shift) -> Actor:
    """Neither the agent nor its shield is told. An episode's first action acts at once."""
    waiting: dict[int, list[np.ndarray]] = {}

    def actuated(view: View) -> Decision:
        decision, arrived = actor(view), []
        for env, step, action in zip(view.env, view.step, decision.action, strict=True):
            if step == 0:
                waiting[env] = [action] * shift.delay
            waiting[env].append(action)
            arrived.append(waiting[env].pop(0))
        return decision.overridden(shift.gain * np.array(arrived))

    return actuated
