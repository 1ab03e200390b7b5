"""What `method: auto` stands for."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import AUTO
from saferl_core.common.task import Task
from saferl_core.envs.backends import backend_of
from saferl_core.rollout.settings import CRASH_SAMPLING_KEYS
from saferl_core.safety.settings import CRASH_LEARNING_KEYS
from saferl_core.safety.twin.settings import obstacle_to_a_twin

_CRASH_KEYS = f"{CRASH_SAMPLING_KEYS} {CRASH_LEARNING_KEYS}".split()
_CRASH_VALUES = {"critic.type": "iql", "critic.source": "crashes"}


def asks_for_crashes(changed: Mapping[str, Any]) -> Iterable[str]:
    """Of these changed keys, those that only a shield which learns from crashes reads."""
    for key, value in changed.items():
        if any(fnmatchcase(key, pattern) for pattern in _CRASH_KEYS):
            yield key
        if key in _CRASH_VALUES and (value == _CRASH_VALUES[key] or ":" in value):
            yield f"{key} {value}"


def choose_method(method: str, changed: Mapping[str, Any], task: Task) -> tuple[str, str]:
    """The method, and why."""
    if method != AUTO:
        return method, "params.yaml says so"
    if "penalty.cost_limit" in changed and "penalty.type" not in changed:
        if task.is_a_machine:
            raise SaferlError(
                "penalty.cost_limit is kept by learning from violations, which a real machine must "
                "not have. Set it back to auto."
            )
        return "sac_pid", "it keeps penalty.cost_limit"
    if changed.get("penalty.type") == "cost_limit" and not task.is_a_machine:
        return "sac_pid", "penalty.type is cost_limit"
    if task.is_a_machine:
        return "twin_rrl", "a real machine cannot learn from crashes"
    if usual := backend_of(task).method:
        return usual, f"no shield is known to keep {task.id} safe"
    if obstacle := obstacle_to_a_twin(task):
        return "dea_rrl", f"no twin can stand in for {task.id}: {obstacle}"
    for key in asks_for_crashes(changed):
        raise SaferlError(
            f"{key} belongs to the methods that learn from thousands of crashes, and method auto "
            "is twin_rrl, which needs none. Set that key back, or add -S method=dea_rrl."
        )
    return "twin_rrl", f"{task.id} has margins and Box actions"
