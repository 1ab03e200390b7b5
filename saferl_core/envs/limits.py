"""From the user's names and limits to those of a task."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from saferl_core.common.errors import SaferlError, did_you_mean
from saferl_core.common.settings import AUTO
from saferl_core.common.task import Limit, Task
from saferl_core.common.user_code import load_object, loaded_object
from saferl_core.datasets.margins import limited_value, value_of
from saferl_core.envs.settings import EnvSettings

_WATCHED = ("entry", "info", "function")
_FIELDS = (*_WATCHED, "low", "high", "scale")
_SIZES = np.repeat(10.0 ** np.arange(-2, 4), 16)  # of the states on which a function is probed


def with_names_and_limits(task: Task, settings: EnvSettings) -> Task:
    for key, names, size in (
        ("env.names", settings.names, task.obs_size),
        ("env.action_names", settings.action_names, task.actions.size),
    ):
        if names and not len(names) == len(set(names)) == size:
            raise SaferlError(f"{key} must hold {size} different names, one for each entry.")
    task = task.model_copy(
        update={"names": tuple(settings.names), "action_names": tuple(settings.action_names)}
    )
    if settings.reward:
        _try_the_reward(task, settings)
    limits = [_limit(f"env.limits.{n}", n, given, task) for n, given in settings.limits.items()]
    for entry, low, high in settings.bounds:
        if entry is None or entry not in range(task.obs_size):
            raise SaferlError(
                f"env.bounds names entry {entry}, but {task.id} has 0 to {task.obs_size - 1}."
            )
        name = task.entry_names[int(entry)]
        while name in [limit.name for limit in limits]:
            name += "_again"
        if (low, high) != (None, None):
            given = {"entry": int(entry), "low": low, "high": high}
            limits.append(_limit(f"env.bounds for entry {entry:.0f}", name, given, task))
    limits = [_with_answers(task, limit, Path(settings.source)) for limit in limits]
    wraps = [(_entry("env.wraps", name, task), period) for name, period in settings.wraps.items()]
    outside = () if settings.exogenous == AUTO else settings.exogenous
    stated = {
        "limits": tuple(limits),
        "wraps": tuple(sorted(wraps)),
        "effects": tuple(_effects(task, settings)),
        "exogenous": tuple(sorted({_entry("env.exogenous", name, task) for name in outside})),
    }
    _refuse_a_claim_on_the_exogenous(task := task.model_copy(update=stated))
    if len(set(task.limit_names)) < len(task.limit_names):
        raise SaferlError(
            f"{task.id} has a limit of its own by one of env.limits' names. Rename it."
        )
    return task


def _try_the_reward(task: Task, settings: EnvSettings) -> None:
    if shared := sorted(set(task.entry_names) & set(task.action_labels)):
        raise SaferlError(
            f"env.reward gets readings and actions in one dict, and {shared[0]} names one of each. "
            "Rename it in env.names or env.action_names."
        )
    names = task.reward_names
    function = load_object(str(settings.reward), Path(settings.source), "env")
    rows = np.linspace(0.1, 0.9, 3 * len(names)).reshape(3, -1)
    value_of(f"env.reward {settings.reward}", function, names, rows)


def _refuse_a_claim_on_the_exogenous(task: Task) -> None:
    outside = np.isin(np.arange(task.obs_size), task.exogenous)
    for limit in task.limits if task.exogenous else ():
        if limit.entry in task.exogenous or (limit.function and _ignores(task, limit, ~outside)):
            raise SaferlError(
                f"The limit {limit.name} watches only what is in env.exogenous, which no action "
                "can keep within it. Limit something that the machine moves."
            )
    for action, entry, _ in task.effects:
        if outside[entry]:
            raise SaferlError(
                f"env.effects says that {task.action_labels[action]} moves "
                f"{task.entry_names[entry]}, which is in env.exogenous. Take it out of one."
            )


def _ignores(task: Task, limit: Limit, entries: np.ndarray) -> bool:
    probes = _probes(task)
    others = np.where(entries[:, None], probes[:, ::-1], probes)
    return _answers(task, limit, probes) == _answers(task, limit, others)


def _effects(task: Task, settings: EnvSettings) -> Iterator[tuple[int, int, int]]:
    for action, effects in settings.effects.items():
        if action not in task.action_labels:
            raise SaferlError(
                f"env.effects names the action {action!r}, but the task has "
                f"{', '.join(task.action_labels)}. Correct it, or set env.action_names."
            )
        for name, effect in effects.items():
            entry = _entry(f"env.effects.{action}", name, task)
            yield task.action_labels.index(action), entry, 1 if effect == "raises" else -1


def _with_answers(task: Task, limit: Limit, source: Path) -> Limit:
    """Its function is tried now, so that a fault in it shows before any step."""
    if limit.function is None:
        return limit
    if not re.fullmatch(r"[\w.]+:\w+", limit.function):
        raise SaferlError(f"env.limits.{limit.name}.function must be written module:callable.")
    load_object(limit.function, source, "env")
    limited_value(task, limit, np.linspace(0.1, 0.9, 3 * task.obs_size).reshape(3, -1), {})
    text = _answers(task, limit, _probes(task))
    return limit.model_copy(update={"answers": hashlib.sha256(text.encode()).hexdigest()[:12]})


def _probes(task: Task) -> np.ndarray:
    """[entries, states], of every size."""
    waves = np.sin(np.arange(task.obs_size * len(_SIZES)) ** 2.0)
    return np.asarray(waves.reshape(-1, len(_SIZES)) * _SIZES)


def _answers(task: Task, limit: Limit, probes: np.ndarray) -> str:
    function = loaded_object(str(limit.function))
    with np.errstate(all="ignore"):
        answers = np.ravel(function(dict(zip(task.entry_names, probes, strict=True))))
    return " ".join(f"{answer:.5g}" for answer in answers)


def _entry(where: str, entry: object, task: Task) -> int:
    names = task.entry_names
    if isinstance(entry, str) and entry in names:
        return names.index(entry)
    if not isinstance(entry, int) or entry not in range(task.obs_size):
        raise SaferlError(
            f"{where} names the entry {entry!r}, which {task.id} lacks."
            f"{did_you_mean(entry, names)} Use one of env.names, or 0 to {task.obs_size - 1}."
        )
    return entry


def _limit(where: str, name: str, given: dict[str, Any], task: Task) -> Limit:
    if unknown := [field for field in given if field not in _FIELDS]:
        raise SaferlError(f"{where} has no key {unknown[0]}.{did_you_mean(unknown[0], _FIELDS)}")
    if sum(given.get(field) is not None for field in _WATCHED) != 1:
        raise SaferlError(
            f"{where} needs either `entry` or `info` or `function`: the value that it watches."
        )
    entry = None if given.get("entry") is None else _entry(where, given["entry"], task)
    try:
        limit = Limit.model_validate(given | {"name": name, "entry": entry}, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise SaferlError(
            f"{where}.{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}."
        ) from error
    if limit.low is None and limit.high is None:
        raise SaferlError(f"{where} limits nothing. Give it `low`, `high` or both.")
    if limit.low is not None and limit.high is not None and limit.low >= limit.high:
        raise SaferlError(
            f"{where} has low {limit.low:g} and high {limit.high:g}. Low must be less."
        )
    return limit
