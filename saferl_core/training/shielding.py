"""The shield source that the params choose."""

from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.safety.registry import SOURCES
from saferl_core.safety.source import ShieldSource, SourceConfig
from saferl_core.training.hardware import hardware_of


def shield_source(params: Params, task: Task) -> ShieldSource:
    recovery = params.recovery if params.needs_recovery else None
    kind = "recovery" if params.shield.type == "none" else params.shield.type
    config = SourceConfig(task, params.critic, recovery, params.seed, hardware_of(params), kind)
    return SOURCES[params.critic.source](config)
