"""Whether a stored file suits a task."""

import math

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.secrets import masked_json
from saferl_core.common.task import LOGS_ID, Task


def require_same_task(task: Task, other: Task, what: str) -> None:
    """Refuse `what`, which was made for `other`, unless that is this `task`."""
    if not _is_like(task, other):
        raise SaferlError(
            f"{what} belongs to {_summary(other)}, but the task is {_summary(task)}. "
            "Use a file made for this task, or set env.id to match."
        )
    if task.period and other.period and not math.isclose(task.period, other.period, rel_tol=0.1):
        raise SaferlError(
            f"{what} was made for a period of {other.period:g} seconds, but env.period is "
            f"{task.period:g}. Use the same."
        )
    if task.kwargs and other.kwargs:
        ours, theirs = masked_json(task.kwargs), masked_json(other.kwargs)
        if ours != theirs:
            warn(f"{what} was made with env.kwargs {theirs}, but the task has {ours}.")


def require_same_limits(task: Task, other: Task, what: str) -> None:
    """Refuse a shield that keeps other limits than this task's."""
    for key, theirs, ours in (
        ("limits", _edges(other), _edges(task)),
        ("env.max_action_change", other.actions.max_change, task.actions.max_change),
    ):
        if theirs != ours and other.kwargs is not None:
            raise SaferlError(
                f"The shield in {what} was made for the {key} {list(theirs)}, and would not "
                f"keep this task's {list(ours)}. Use the same, or train a new shield."
            )
    answers = {limit.function: limit.answers for limit in other.limits}
    for limit in task.limits:
        if limit.answers != (answers.get(limit.function) or limit.answers):
            raise SaferlError(
                f"{limit.function} has been edited since the shield in {what} was made, which "
                f"would not keep the limit {limit.name}. Undo that, or train a new shield."
            )


def _is_like(task: Task, other: Task) -> bool:
    if LOGS_ID in (task.id, other.id):  # logs do not say which task they are of
        named_alike = task.names == other.names or not (task.names and other.names)
        same = task.obs_size == other.obs_size and named_alike
    else:
        same = (task.id, task.columns()) == (other.id, other.columns())
    ours, theirs = task.actions, other.actions
    bounds = zip(ours.low + ours.high, theirs.low + theirs.high, strict=True)
    return (
        same
        and (ours.size, ours.choices) == (theirs.size, theirs.choices)
        and all(math.isclose(a, b, rel_tol=1e-6) for a, b in bounds)  # some were float32
    )


def _edges(task: Task) -> list[list[object]]:
    edges = [[it.info or it.function or it.entry, it.low, it.high] for it in task.limits]
    return sorted(map(list, edges), key=str)


def _summary(task: Task) -> str:
    low, high = list(task.actions.low), list(task.actions.high)
    names = f" named {', '.join(task.names)}" if task.names else ""
    return f"{task.id} ({task.obs_size} observations{names}, actions {low} to {high})"
