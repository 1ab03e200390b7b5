"""Starting from saved weights."""

from pathlib import Path
from typing import TypeVar

from saferl_core.agent.agent import TaskPolicy
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.storage import read_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.common.task_matching import require_same_limits

Model = TypeVar("Model", TaskPolicy, SafetyModel)


def saved_safety(path: Path, task: Task, source: str) -> SafetyModel:
    """Sources measure risk on different scales, so one's threshold would not suit the other."""
    agent = read_agent(path, task)
    if (safety := agent.safety) is None:
        raise SaferlError(f"{path} holds no safety critic to start from. Name a file that does.")
    if safety.spec.source != source:
        raise SaferlError(
            f"The shield in {path} has critic.source {safety.spec.source}, but this run has "
            f"{source}. Set method to the one that it was trained with."
        )
    require_same_limits(task, agent.task, str(path))
    if task.real and safety.spec.doubts:
        raise SaferlError(
            f"The shield in {path} failed its validation ({'; '.join(safety.spec.doubts)}), so it "
            "may not drive a machine. Train a new one."
        )
    return safety


def saved_in_place_of(fresh: Model, path: Path, task: Task) -> Model:
    """The saved model, if params.yaml describes it. It keeps the features that it was trained
    on, which no key sets and a later release may choose otherwise."""
    agent = read_agent(path, task)
    saved = agent.task_policy if isinstance(fresh, TaskPolicy) else agent.safety
    what = "task policy" if isinstance(fresh, TaskPolicy) else "safety critic"
    if not isinstance(saved, type(fresh)):
        raise SaferlError(f"{path} holds no {what} to start from. Name a file that does.")
    encoder = fresh.spec.encoder.model_copy(update={"features": saved.spec.encoder.features})
    for name, ours in fresh.spec.model_copy(update={"encoder": encoder}):
        if (theirs := getattr(saved.spec, name)) != ours:
            raise SaferlError(
                f"The {what} in {path} was built with {name} [{theirs}], but params.yaml asks for "
                f"[{ours}]. Use the params that it was trained with."
            )
    return saved
