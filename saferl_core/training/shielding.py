"""The shield source that the params choose."""

from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.safety.crashes.learner import SafetyCritic
from saferl_core.safety.crashes.source import Crashes
from saferl_core.safety.source import ShieldSource, SourceConfig
from saferl_core.training.hardware import hardware_of


def source_config(params: Params, task: Task) -> SourceConfig:
    recovery = params.recovery if params.needs_recovery else None
    kind = "recovery" if params.shield.type == "none" else params.shield.type
    part, hardware = params.part("critic.source"), hardware_of(params)
    return SourceConfig(task, params.critic, recovery, params.seed, hardware, kind, part)


def shield_source(params: Params, task: Task) -> ShieldSource:
    config = source_config(params, task)
    return Crashes(config) if issubclass(config.learner, SafetyCritic) else config.learner(config)
