"""From params as they were written to the values that a run uses."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.settings import AUTO, Auto, Cap, Idle, Settings
from saferl_core.common.sources import SOURCE_TRAITS, SourceTraits
from saferl_core.common.task import Task
from saferl_core.common.user_code import load_object
from saferl_core.config.choosing import choose_method
from saferl_core.config.methods import METHODS
from saferl_core.config.params import Params, needs_critic, needs_recovery
from saferl_core.config.reading import DEFAULTS, parse, with_values
from saferl_core.envs.backends import backend_of
from saferl_core.envs.settings import REAL_DEFAULTS, TOLERANCE_DEFAULTS
from saferl_core.learners.settings import LEARNER_TRAITS

_AUTOS, _CAPS = Params().rules(Auto), Params().rules(Cap)


class Resolution:
    """The `Run` that rules see. Each `auto` is settled when it is first asked for."""

    def __init__(self, written: Mapping[str, Any], task: Task) -> None:
        self.task, self.backend = task, backend_of(task)
        self._changed = {key: value for key, value in written.items() if value != DEFAULTS[key]}
        method, self.why_this_method = choose_method(written["method"], self._changed, task)
        self._written = {**written, "method": method}
        self._usual = {**self.backend.usual, **METHODS[method]}
        if task.real:
            self._usual |= REAL_DEFAULTS
        if task.is_a_machine:
            self._usual |= TOLERANCE_DEFAULTS
        if not self.backend.runs:
            self._usual |= self.backend.usual

    def __getitem__(self, key: str) -> Any:
        value = self._written[key]
        if value == AUTO and key in _AUTOS:
            value = _AUTOS[key].rule(self, self.usual(key, _AUTOS[key].usual))
        return _CAPS[key].rule(self, value) if key in _CAPS else value

    def written(self, key: str) -> Any:
        return self._written[key]

    def usual(self, name: str, otherwise: Any) -> Any:
        return self._usual.get(name, otherwise)

    @property
    def source(self) -> SourceTraits:
        return SOURCE_TRAITS[self["critic.source"]]

    @property
    def learner(self) -> Settings:
        section = LEARNER_TRAITS[self["online.learner"]].section
        return dict(self.params.sections())[f"{section}."]

    @cached_property
    def needs_critic(self) -> bool:
        return needs_critic(self["shield.type"], self["penalty.type"], self["sac.measure"])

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


def resolve(written: Params, task: Task) -> Params:
    """Replace every `auto`, and refuse combinations that make no sense. A key without effect goes
    back to its default, so that what is recorded is what ran."""
    values = written.flat()
    # One at a time: a key may be idle only because of another that is.
    while idle := (run := Resolution(values, task)).first_idle_key():
        key, rule = idle
        if rule.refused:
            raise SaferlError(f"{key} has no effect {rule.reason}. Set it back to {DEFAULTS[key]}.")
        warn(f"{key} has no effect {rule.reason}, so it is taken as {DEFAULTS[key]}.")
        values = values | {key: DEFAULTS[key]}
    params = run.params
    found = [why for _, part in params.sections() for holds, why in part.problems(run) if holds]
    if found:
        raise SaferlError("\n".join(found))
    if ":" in params.penalty.type:
        load_object(params.penalty.type, Path(params.penalty.source), "penalty")
    return params
