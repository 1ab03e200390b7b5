"""A user's class is tried on made-up steps, before any real one.

Each of its methods and keys must be used, what it trains must be what is saved, and a checkpoint
must change nothing. Otherwise a run would report another method's result under its name.
"""

import ast
import inspect
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import Diverged, SaferlError, did_you_mean
from saferl_core.common.plugin import (
    Plugin,
    is_ours,
    is_overridden_by_the_user,
    methods_of,
    users_classes,
)
from saferl_core.common.task import Task
from saferl_core.common.user_code import forget_user_code
from saferl_core.config.params import Params
from saferl_core.datasets.past import with_past
from saferl_core.learners.penalties import CostLimit
from saferl_core.rollout.actors import View
from saferl_core.runtime.process import prepared, random_streams, set_random_streams
from saferl_core.runtime.state import capture, restore
from saferl_core.training.dry_run import ROWS, fed_learner, made_up_steps, shrunk, steps_for
from saferl_core.training.offline import OfflineTraining
from saferl_core.training.shielding import shield_source

_PARTS = 4  # of a trial. It is saved after the first half of them
_UPDATES = 2  # in each part, of which one moves the actor too
_ROUNDS = {"online.ppo.round_steps": ROWS // 8, "awr.round_steps": ROWS // 8}
_BRIEF = {"online.ppo.epochs": 1, "awr.value_updates": 2, "awr.actor_updates": 2}
# What a real run calls only in some settings, and a trial never.
_NOT_TRIED = ("imitate", "refitter")


def check_the_users_classes(params: Params, task: Task) -> None:
    params = shrunk(params, _ROUNDS | _BRIEF)
    kinds: dict[type[_Trial], str] = {
        _OnlineTrial: params.online.learner + params.penalty.type,
        _CriticTrial: params.critic.source if params.needs_critic else "",
        _OfflineTrial: params.iql.learner,
    }
    try:
        for kind, names in kinds.items():
            if ":" in names:
                _check(kind, params, task)
    except Diverged as error:
        raise SaferlError(
            f"With your class from {Path(params.plugin.source)}, the {error} loss is not finite in "
            "its first updates. Check it for a logarithm or a division that can meet 0."
        ) from error
    finally:
        forget_user_code()  # a trial may have changed the globals of the user's modules


class _Trial(ABC):
    resumable = ("job",)
    job: Any
    agent: Agent  # as it would be saved
    plugins: list[Plugin]

    @abstractmethod
    def __init__(self, params: Params, task: Task) -> None: ...

    def advance(self, part: int) -> None:
        for _ in range(_UPDATES):
            self.job.advance()

    def trains(self) -> torch.nn.Module | None:
        """What must have changed by the end."""
        return None


class _OnlineTrial(_Trial):
    def __init__(self, params: Params, task: Task) -> None:
        self._task, self._steps = task, with_past(task, made_up_steps(task))
        self._learner = learner = fed_learner(params, task, self._steps)
        self.job, self.plugins = [learner.experience, learner], [learner, learner.penalty]
        self.agent = Agent(task, learner.task_policy)

    def advance(self, part: int) -> None:
        learner, some = self._learner, self._steps[part * ROWS // _PARTS :][: ROWS // _PARTS]
        learner.act(View.before(self._task, some[:2]))
        learner.observe(np.zeros(len(some), int), some)
        learner.catch_up(steps_for(learner, (part + 1) * _UPDATES), (part + 1) / (_PARTS + 1))

    def trains(self) -> torch.nn.Module:
        return self._learner.policy


class _CriticTrial(_Trial):
    def __init__(self, params: Params, task: Task) -> None:
        self.job = shield_source(params, task).pretrain(params.pretrain, made_up_steps(task))
        self.agent = self.job.agent
        self.plugins = [self.job.learner] if hasattr(self.job, "learner") else []

    def advance(self, part: int) -> None:
        if not self.job.finished:
            super().advance(part)


class _OfflineTrial(_Trial):
    def __init__(self, params: Params, task: Task) -> None:
        self.job = OfflineTraining(params, task, with_past(task, made_up_steps(task)), None, None)
        self.agent, self.plugins = self.job.agent, [self.job.learner]

    def trains(self) -> torch.nn.Module | None:
        return self.agent.task_policy


def _check(kind: type[_Trial], params: Params, task: Task) -> None:
    arrays: list[np.ndarray] = []

    def put(array: np.ndarray) -> int:
        arrays.append(array.copy())
        return len(arrays) - 1

    forget_user_code()
    with prepared(0), _noting_calls() as called:
        unbroken = kind(params, task)
        untrained = _fingerprint(unbroken.trains())
        for part in range(_PARTS):
            if part == _PARTS // 2:
                saved = capture([unbroken.agent, unbroken, random_streams()], put)
            unbroken.advance(part)
    names = " and ".join(type(it).__name__ for it in unbroken.plugins if users_classes(type(it)))
    for plugin in unbroken.plugins:
        _require_used(plugin, called, params)
    _require_saved_whole(unbroken, untrained, names)
    expected = _fingerprint(unbroken.agent)

    forget_user_code()  # as in the new process that would resume
    with prepared(0):
        resumed, state = kind(params, task), json.loads(json.dumps(saved))
        *_, streams = restore([resumed.agent, resumed, None], state, lambda at: arrays[at].copy())
        set_random_streams(streams)
        try:
            for part in range(_PARTS // 2, _PARTS):
                resumed.advance(part)
        except (AttributeError, LookupError, TypeError) as error:
            raise _not_resumable(names, f"fails ({type(error).__name__}: {error})") from error
    if _fingerprint(resumed.agent) != expected:
        raise _not_resumable(names, "goes on otherwise than without a stop")


@contextmanager
def _noting_calls() -> Iterator[set[CodeType]]:
    called: set[CodeType] = set()
    before = sys.getprofile()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        yield called
    finally:
        sys.setprofile(before)


def _require_used(plugin: Plugin, called: set[CodeType], params: Params) -> None:
    cls = type(plugin)
    if not (classes := users_classes(cls)):
        return
    ours = [base for base in cls.__mro__ if is_ours(base)]
    hooks = {name for base in ours for name in methods_of(base) if not name.startswith("_")}
    mentioned = set().union(*map(_names_read_beside, classes))
    for owner in classes:
        for name, code in methods_of(owner).items():
            is_shadowed = next(base for base in cls.__mro__ if name in vars(base)) is not owner
            if code in called or is_shadowed or name.startswith("_") or name in _NOT_TRIED:
                continue
            if name in hooks:
                raise SaferlError(
                    f"{owner.__name__}.{name} is never called under method {params.method} with "
                    "these params, so it would change nothing. Start from a method that uses it "
                    "(docs/plugins.md), or remove it."
                )
            if name not in mentioned:
                raise SaferlError(
                    f"{owner.__name__}.{name} overrides nothing in {ours[0].__name__}, and nothing "
                    f"calls it.{did_you_mean(name, hooks)} Correct its name, or begin a helper's "
                    "with an underscore."
                )
        for name in vars(owner).get("keys", ()):
            if name not in mentioned and not any(name in base.all_keys() for base in ours[:1]):  # type: ignore[attr-defined]
                raise SaferlError(
                    f"{owner.__name__} never reads its key {name}, so that would change nothing. "
                    f"Use self.{name}, or remove the key."
                )
    if hasattr(plugin, "on_reward"):
        _require_a_charge(plugin, params)


def _require_a_charge(penalty: Plugin, params: Params) -> None:
    """A multiplier is of use only to whoever multiplies by it."""
    cls, learner = type(penalty), params.part("online.learner")
    if not is_overridden_by_the_user(cls, "update"):
        return
    if any(is_overridden_by_the_user(cls, name) for name in ("on_reward", "on_actor")):
        return
    if not users_classes(learner) and not (
        isinstance(penalty, CostLimit) and learner.has_multiplier
    ):
        raise SaferlError(
            f"{cls.__name__}.update would change nothing, as online.learner "
            f"{params.online.learner} reads no multiplier of this penalty. Charge for something in "
            "on_reward or on_actor, or subclass CostLimit under sac_pid or ppo_lagrangian."
        )


def _names_read_beside(cls: type) -> set[str]:
    """The attributes that its module reads, by name or through a text."""
    tree = ast.parse(inspect.getsource(sys.modules[cls.__module__]))
    declared = [key for node in ast.walk(tree) if isinstance(node, ast.Dict) for key in node.keys]
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            names.add(node.attr)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute):
            names.add(node.target.attr)
        elif isinstance(node, ast.Constant) and node not in declared:
            names.add(str(node.value))
    return names


def _require_saved_whole(trial: _Trial, untrained: bytes, names: str) -> None:
    if trial.trains() is not None and _fingerprint(trial.trains()) == untrained:
        raise SaferlError(
            f"{names} never changes the policy, so an untrained one would be saved. Train "
            "self.policy, and no network in its place."
        )
    rebuilt = Agent.from_spec(trial.agent.spec)
    if _outline(rebuilt) != _outline(trial.agent):
        raise SaferlError(
            f"{names} replaces a layer of the networks that are saved, and a saved agent would "
            "load without it. Shape them by width, depth and activation instead."
        )


def _outline(agent: Agent) -> list[Any]:
    kinds = [(name, type(module)) for name, module in agent.named_modules()]
    return [kinds, [(name, weights.shape) for name, weights in agent.state_dict().items()]]


def _fingerprint(network: torch.nn.Module | None) -> bytes:
    weights = network.parameters() if network else ()
    return b"".join(tensor.detach().cpu().numpy().tobytes() for tensor in weights)


def _not_resumable(names: str, what: str) -> SaferlError:
    return SaferlError(
        f"Restored from a checkpoint, {names} {what}. Keep all that changes in attributes of self, "
        "and not in globals, closures or a library's objects. Make each network, helper and "
        "defaultdict in __init__, and draw from seeded generators."
    )
