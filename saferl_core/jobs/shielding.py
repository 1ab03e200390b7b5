"""The shield source that the params choose."""

from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.jobs.stage import hardware_of
from saferl_core.safety.registry import SOURCES
from saferl_core.safety.source import Brief, ShieldSource


def shield_source(params: Params, task: Task) -> ShieldSource:
    recovery = params.recovery if params.needs_recovery else None
    brief = Brief(task, params.critic, recovery, params.seed, hardware_of(params))
    return SOURCES[params.critic.source](brief)
