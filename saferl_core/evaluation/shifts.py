"""Conditions that an agent was not trained in."""

from dataclasses import replace

from saferl_core.evaluation.settings import Shift
from saferl_core.evaluation.trials import Bench


def shifted_bench(bench: Bench, shift: Shift) -> Bench:
    noise = shift.model_dump(include={"observation_noise", "action_noise"}, exclude_none=True)
    steps = {"max_episode_steps": shift.episode_steps, "length_is_a_guess": False}
    return replace(
        bench.harmless(),
        task=bench.task.model_copy(update=steps if shift.episode_steps else {}),
        env=bench.env.model_copy(update={"kwargs": bench.env.kwargs | shift.kwargs}),
        settings=bench.settings.model_copy(update=noise),
        actuators=(shift.gain, shift.delay),
    )
