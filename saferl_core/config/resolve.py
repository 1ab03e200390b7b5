"""From params as they were written to the values that a run uses."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.plugin import Plugin
from saferl_core.common.settings import AUTO, Auto, Cap, Idle
from saferl_core.common.sources import SourceTraits, traits_of
from saferl_core.common.task import Task
from saferl_core.config.choosing import choose_method
from saferl_core.config.params import Params, needs_recovery, part_of
from saferl_core.config.profiles import CLASSES, Step, layers, steps_to
from saferl_core.config.reading import DEFAULTS, parse, with_values
from saferl_core.envs.backends import backend_of

_AUTOS, _CAPS = Params().rules(Auto), Params().rules(Cap)


class Resolution:
    """The `Run` that rules see. Each `auto` is settled when it is first asked for."""

    def __init__(self, written: Mapping[str, Any], task: Task) -> None:
        self.task, self.backend = task, backend_of(task)
        self._changed = {key: value for key, value in written.items() if value != DEFAULTS[key]}
        method, self.why_this_method = choose_method(
            written["method"],
            self._changed,
            task,
            lambda: part_of("penalty.type", written["penalty.type"], written).kind,
        )
        self._written = {**written, "method": method}
        profiles = ("hardware", *self.backend.profiles) if task.real else self.backend.profiles
        self._layers = layers(profiles, method, written["preset"])
        self._parts: dict[tuple[str, str], type[Plugin]] = {}

    def __getitem__(self, key: str) -> Any:
        value = self._written[key]
        if value == AUTO and key in _AUTOS:
            value = _AUTOS[key].rule(self, self.usual(key))
        return _CAPS[key].rule(self, value) if key in _CAPS else value

    def written(self, key: str) -> Any:
        return self._written[key]

    def usual(self, key: str) -> Any:
        return [None, *(value for _, value in self.origins(key))][-1]

    def origins(self, key: str) -> list[Step]:
        """Each profile that has a say in it."""
        return list(steps_to(key, self._layers, self._fact))

    def _fact(self, name: str) -> Any:
        """What a profile may ask for: a key, or a property of the task."""
        if name.startswith("task."):
            return getattr(self.task, name.removeprefix("task."))
        return self.part(name).kind if name in CLASSES else self[name]

    def part(self, slot: str, name: str | None = None) -> type[Plugin]:
        if (wanted := (slot, name or self[slot])) not in self._parts:
            self._parts[wanted] = part_of(*wanted, self._written)
        return self._parts[wanted]

    @property
    def source(self) -> SourceTraits:
        return traits_of(self["critic.source"])

    @cached_property
    def needs_critic(self) -> bool:
        return bool(self["critic.needed"])

    @cached_property
    def needs_recovery(self) -> bool:
        return needs_recovery(
            self["shield.type"], self["critic.backup"], self["critic.source"], self.needs_critic
        )

    @cached_property
    def params(self) -> Params:
        return parse(with_values({}, {key: self[key] for key in self._written}))

    def first_idle_key(self) -> tuple[str, Idle] | None:
        rules = [
            rule for _, part in self.params.sections() for rule in part.idle(self) if rule.when
        ]
        for rule in sorted(rules, key=lambda rule: not rule.refused):
            for key in self._changed:
                if any(fnmatchcase(key, pattern) for pattern in rule.keys.split()):
                    return key, rule
        return None


def settled(written: Params, task: Task) -> Resolution:
    """A key without effect goes back to its default, so that what is recorded is what ran."""
    values = written.flat()
    # One at a time: a key may be idle only because of another that is.
    while idle := (run := Resolution(values, task)).first_idle_key():
        key, rule = idle
        if rule.refused:
            raise SaferlError(f"{key} has no effect {rule.reason}. Set it back to {DEFAULTS[key]}.")
        warn(f"{key} has no effect {rule.reason}, so it is taken as {DEFAULTS[key]}.")
        values = values | {key: DEFAULTS[key]}
    return run


def resolve(written: Params, task: Task) -> Params:
    """Replace every `auto`, and refuse combinations that make no sense."""
    params = (run := settled(written, task)).params
    found = [why for _, part in params.sections() for holds, why in part.problems(run) if holds]
    if found:
        raise SaferlError("\n".join(found))
    return params
