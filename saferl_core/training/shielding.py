"""The shield source that the params choose."""

from dataclasses import replace

from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.datasets.transitions import Transitions
from saferl_core.safety.crashes.learner import SafetyCritic
from saferl_core.safety.crashes.source import Crashes
from saferl_core.safety.source import ShieldSource, SourceConfig
from saferl_core.training.compute import compute_of


def source_config(params: Params, task: Task) -> SourceConfig:
    recovery = params.recovery if params.needs_recovery else None
    kind = "recovery" if params.shield.type == "none" else params.shield.type
    part, compute = params.part("critic.source"), compute_of(params)
    return SourceConfig(task, params.critic, recovery, params.seed, compute, kind, part)


def shield_source(params: Params, task: Task, simulated: Transitions | None = None) -> ShieldSource:
    config = replace(source_config(params, task), simulated=simulated)
    return Crashes(config) if issubclass(config.learner, SafetyCritic) else config.learner(config)
