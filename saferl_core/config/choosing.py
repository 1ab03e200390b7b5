"""What `method: auto` stands for."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import AUTO
from saferl_core.common.task import Task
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


def _suits_no_shield(task: Task) -> bool:
    return task.has_a_speed_limit or task.has_moving_obstacles


def _margin_method(task: Task) -> str:
    """Where staying alive pays most, SAC learns to stand still."""
    return "margin_ppo" if task.pays_most_for_living else "margin_sac"


def choose_method(
    method: str, changed: Mapping[str, Any], task: Task, penalty_kind: Callable[[], str]
) -> tuple[str, str]:
    """The method, and why. `penalty_kind` loads the class that penalty.type names."""
    if method != AUTO:
        return method, "params.yaml says so"
    own = [slot for slot in ("online.learner", "penalty.type") if ":" in changed.get(slot, "")]
    if "penalty.type" in own and penalty_kind() == "cost_limit" and not task.is_a_machine:
        return "sac_pid", "your penalty is a CostLimit"
    would_add_a_penalty = "penalty.cost_limit" in changed or _suits_no_shield(task)
    if own and would_add_a_penalty and changed.get("penalty.type") != "cost_limit":
        raise SaferlError(
            f"method auto cannot tell whether your {own[0]} keeps the cost limit by itself. Set "
            "method to sac if it does, or to sac_pid to add a Lagrange multiplier to it."
        )
    if "penalty.cost_limit" in changed and "penalty.type" not in changed:
        if task.is_a_machine:
            raise SaferlError(
                "penalty.cost_limit is kept by learning from violations, which a real machine must "
                "not have. Set it back to auto."
            )
        if task.has_margins and (_suits_no_shield(task) or changed.get("preset") == "benchmark"):
            return _margin_method(task), "it keeps penalty.cost_limit, and the task has margins"
        return "sac_pid", "it keeps penalty.cost_limit"
    if changed.get("penalty.type") == "cost_limit" and not task.is_a_machine:
        return "sac_pid", "penalty.type is cost_limit"
    if task.is_a_machine:
        return "twin_rrl", "a real machine cannot learn from crashes"
    if _suits_no_shield(task) or changed.get("penalty.type") == "margin":
        return _margin_method(task), f"no shield is known to keep {task.id} safe"
    if obstacle := obstacle_to_a_twin(task):
        return "dea_rrl", f"no twin can stand in for {task.id}: {obstacle}"
    for key in asks_for_crashes(changed):
        raise SaferlError(
            f"{key} belongs to the methods that learn from thousands of crashes, and method auto "
            "is twin_rrl, which needs none. Set that key back, or add -S method=dea_rrl."
        )
    return "twin_rrl", f"{task.id} has margins and Box actions"
