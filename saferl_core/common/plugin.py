"""What learners, penalties and safety critics share, ours and a user's alike."""

import copy
import dis
import inspect
import math
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType
from typing import Any, ClassVar, Self

from saferl_core.common import updates
from saferl_core.common.errors import SaferlError, warn


class Plugin:
    kind: ClassVar[str] = ""  # which defaults it gets, and which section of params.yaml it reads
    keys: ClassVar[Mapping[str, Any]] = {}  # its own, with their defaults; each is an attribute
    needs_critic: ClassVar[bool | None] = False  # None: only if the method's own class does
    capturable: ClassVar[bool] = False  # a user's losses may be traced once, and then replayed
    # Attributes that are saved or shared. Another object in their place would be trained in vain.
    fixed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def all_keys(cls) -> dict[str, Any]:
        return {k: v for base in cls.__mro__[::-1] for k, v in vars(base).get("keys", {}).items()}

    @classmethod
    def given(cls, kwargs: Mapping[str, Any]) -> type[Self]:
        """With its keys set, so that `__init__` can read them too."""
        values = {name: kwargs.get(name, usual) for name, usual in cls.all_keys().items()}
        own = {name: copy.copy(value) for name, value in values.items()}
        return type(cls.__name__, (cls,), own | {"__module__": cls.__module__})

    def __init_subclass__(cls) -> None:
        ours = [base for base in cls.__mro__[1:] if is_ours(base)]
        for name in vars(cls).get("keys", ()):
            if inspect.isroutine(getattr(cls, name, None)):
                raise SaferlError(f"The key {name} of {cls.__name__} hides a method. Rename it.")
            for base in ours:
                if name in vars(base) or name in _assigned_in(base):
                    raise SaferlError(
                        f"The key {name} of {cls.__name__} is also an attribute of "
                        f"{base.__name__}, which would take its place. Rename the key."
                    )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.fixed and vars(self).get(name, value) is not value:
            raise SaferlError(
                f"{type(self).__name__} replaces self.{name}, but saferl would go on using and "
                f"saving the one that it made. Train self.{name} as it is, and give a network of "
                "your own another name."
            )
        super().__setattr__(name, value)

    def note(self, **figures: Any) -> None:
        """Numbers, or tensors to take the mean of, for the run's curves."""
        updates.read(self._keep_notes, figures)

    def _keep_notes(self, figures: dict[str, float]) -> None:
        notes = vars(self).setdefault("_notes", {})
        unusable = vars(self).setdefault("_unusable", [])
        for name, number in figures.items():
            if math.isfinite(number):
                notes[name] = number
            elif name not in unusable:
                unusable.append(name)
                warn(f"{type(self).__name__} noted {number} as {name}. Its curve leaves those out.")

    def take_notes(self) -> dict[str, float]:
        return dict(vars(self).pop("_notes", {}))

    def own_attributes(self) -> list[str]:
        """Those of a user's class, which checkpoints keep without being told."""
        classes = users_classes(type(self))
        if not classes:
            return []
        ours = {"_notes", "_unusable"}.union(
            *map(_assigned_in, set(type(self).__mro__) - {*classes})
        )
        assigned = set().union(*map(_assigned_in, classes)) & vars(self).keys()
        on_the_class = {
            name
            for cls in classes
            for name in vars(cls)
            if not name.startswith("_") and name != "keys" and not hasattr(Plugin, name)
            if not hasattr(vars(cls)[name], "__get__")
        }
        return sorted(assigned | on_the_class | (vars(self).keys() - ours))

    def checked(self, method: str, result: Any, rows: int, shape: tuple[int, ...] = ()) -> Any:
        """What a user's `method` has returned: a number, or one for each of the `rows`."""
        if not is_overridden_by_the_user(type(self), method):
            return result
        where, wanted = f"{type(self).__name__}.{method}", shape or (rows,)
        if isinstance(result, int | float):
            total = result
        elif not hasattr(result, "isfinite") or tuple(result.shape) not in ((), wanted):
            found = list(result.shape) if hasattr(result, "isfinite") else type(result).__name__
            raise SaferlError(f"{where} returned {found}. Return a tensor {list(wanted)}.")
        else:
            total = result.detach().sum()
        updates.read(_require_finite, {where: total})
        return result


def _require_finite(results: dict[str, float]) -> None:
    for method, result in results.items():
        if not math.isfinite(result):
            raise SaferlError(f"{method} returned NaN or an infinity. Return finite numbers.")


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("saferl_core", "abc", "builtins", "typing")


def users_classes(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if not is_ours(base)]


def is_overridden_by_the_user(cls: type, method: str) -> bool:
    return not is_ours(next(base for base in cls.__mro__ if method in vars(base)))


def methods_of(cls: type) -> dict[str, CodeType]:
    """Those that this very class defines."""
    found = {}
    for name, member in vars(cls).items():
        function = inspect.unwrap(getattr(member, "__func__", member))
        if inspect.isfunction(function):
            found[name] = function.__code__
    return found


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """And that of the functions, lambdas and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


@cache
def _assigned_in(cls: type) -> frozenset[str]:
    code = (inner for method in methods_of(cls).values() for inner in with_inner_code(method))
    steps = (step for inner in code for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")


def mentions(cls: type, name: str) -> bool:
    """Whether a method of the user's reads an attribute of this name."""
    methods = (code for owner in users_classes(cls) for code in methods_of(owner).values())
    return any(name in code.co_names for method in methods for code in with_inner_code(method))
