"""What `method: auto` stands for."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from saferl_core.common.settings import AUTO
from saferl_core.common.task import Task
from saferl_core.envs.backends import backend_of
from saferl_core.rollout.settings import CRASH_SAMPLING_KEYS
from saferl_core.safety.settings import CRASH_LEARNING_KEYS
from saferl_core.safety.twin.settings import obstacle_to_a_twin

# A command that sets one of these was written for dea_rrl, and keeps its meaning.
_KEYS = f"{CRASH_SAMPLING_KEYS} {CRASH_LEARNING_KEYS} shield.threshold pretrain.warm_start".split()
_VALUES = {"critic.type": "iql", "critic.source": "crashes"}


def choose_method(
    written: Mapping[str, Any], changed: Sequence[str], task: Task
) -> tuple[str, str]:
    """The method, and why."""
    if written["method"] != AUTO:
        return written["method"], "params.yaml says so"
    if obstacle := obstacle_to_a_twin(task):
        return "dea_rrl", f"no twin can stand in for {task.id}: {obstacle}"
    if written["env.real"] or not backend_of(task).runs:
        return "twin_rrl", "a real machine cannot learn from crashes"
    asked = [key for key in changed if any(fnmatchcase(key, pattern) for pattern in _KEYS)]
    asked += [key for key, value in _VALUES.items() if written[key] == value]
    if asked:
        return "dea_rrl", f"{asked[0]} is set, which belongs to that method"
    if not backend_of(task).suits_a_twin:
        return "dea_rrl", f"a twin is not known to work well on {task.id}"
    return "twin_rrl", f"{task.id} has margins and Box actions"
