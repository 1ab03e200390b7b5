"""What learners, penalties and safety critics share, ours and a user's alike."""

import dis
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from saferl_core.common.errors import SaferlError


class Plugin:
    kind: ClassVar[str] = ""  # which defaults it gets, and which section of params.yaml it reads
    keys: ClassVar[Mapping[str, Any]] = {}  # its own, with their defaults; each is an attribute
    needs_critic: ClassVar[bool | None] = False  # None: only if the method's own class does

    @classmethod
    def all_keys(cls) -> dict[str, Any]:
        return {k: v for base in cls.__mro__[::-1] for k, v in vars(base).get("keys", {}).items()}

    @classmethod
    def given(cls, kwargs: Mapping[str, Any]) -> type[Self]:
        """With its keys set, so that `__init__` can read them too."""
        values = {name: kwargs.get(name, usual) for name, usual in cls.all_keys().items()}
        return type(cls.__name__, (cls,), values | {"__module__": cls.__module__})

    def __init_subclass__(cls) -> None:
        for name in vars(cls).get("keys", ()):
            if inspect.isroutine(getattr(cls, name, None)):
                raise SaferlError(f"The key {name} of {cls.__name__} hides a method. Rename it.")

    def note(self, **figures: Any) -> None:
        """Numbers, or tensors to take the mean of, for the run's curves."""
        notes = vars(self).setdefault("_notes", {})
        for name, value in figures.items():
            notes[name] = float(
                value.detach().float().mean() if hasattr(value, "detach") else value
            )

    def take_notes(self) -> dict[str, float]:
        return dict(vars(self).pop("_notes", {}))

    def own_attributes(self) -> list[str]:
        """Those that a user's class assigns, which checkpoints keep without being told."""
        return sorted(_assigned_by_the_user(type(self)) & vars(self).keys())

    def checked(self, method: str, result: Any, rows: int, shape: tuple[int, ...] = ()) -> Any:
        """What a user's `method` has returned: a number, or one for each of the `rows`."""
        if not is_overridden_by_the_user(type(self), method):
            return result
        where, wanted = f"{type(self).__name__}.{method}", shape or (rows,)
        if isinstance(result, int | float):
            is_finite = abs(result) < float("inf")
        elif not hasattr(result, "isfinite") or tuple(result.shape) not in ((), wanted):
            found = list(result.shape) if hasattr(result, "isfinite") else type(result).__name__
            raise SaferlError(f"{where} returned {found}. Return a tensor {list(wanted)}.")
        else:
            is_finite = result.isfinite().all()
        if not is_finite:
            raise SaferlError(f"{where} returned NaN or an infinity. Return finite numbers.")
        return result


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("saferl_core", "abc", "builtins")


def is_overridden_by_the_user(cls: type, method: str) -> bool:
    return not _is_ours(next(base for base in cls.__mro__ if method in vars(base)))


def _assigned_by_the_user(cls: type) -> set[str]:
    members = (it for base in cls.__mro__ if not _is_ours(base) for it in vars(base).values())
    code = (dis.get_instructions(inspect.unwrap(it)) for it in members if inspect.isfunction(it))
    return {step.argval for steps in code for step in steps if step.opname == "STORE_ATTR"}
