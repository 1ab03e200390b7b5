"""An update that is traced once and then replayed, with checks that nothing in it has frozen."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.plugin import Plugin, users_classes
from saferl_core.common.updates import Update
from saferl_core.nn import compiling

if TYPE_CHECKING:
    from saferl_core.nn.tracing import Trace

_FIRST_RETRACE = 256  # runs; it is traced again at each doubling, which finds a changed global
_CURE = "Keep what changes in a tensor and change that in place, or remove `capturable = True`."


class CapturedUpdate:
    def __init__(
        self,
        function: Callable[..., Any],
        structure: pytree.TreeSpec,
        varying: Sequence[tuple[object, str]],
        owners: Sequence[Plugin],
        device: torch.device,
    ) -> None:
        self._function, self._structure, self._varying = function, structure, varying
        self._users = [owner for owner in owners if users_classes(type(owner))]
        self._device, self._runs = device, 0

    def run(self, leaves: list[Any]) -> tuple[Update, Sequence[Tensor]]:
        tensors = [self._as_tensor(leaf) for leaf in leaves if isinstance(leaf, Tensor | float)]
        if not self._runs:
            self._names = [(it, name) for it in self._users for name in it.own_attributes()]
            self._frozen = self._users_attributes()
            self._trace = self._traced(leaves, tensors)
            self._compiled = compiling.compiled(self._trace, tensors)
        self._runs += 1
        if self._users:
            self._require_nothing_frozen(leaves, tensors)
        return self._trace.update, self._compiled(tensors)

    def _as_tensor(self, leaf: Tensor | float) -> Tensor:
        if isinstance(leaf, Tensor):
            return leaf.contiguous()
        return torch.scalar_tensor(leaf, device=self._device)

    def _traced(self, leaves: list[Any], tensors: list[Tensor]) -> "Trace":
        from saferl_core.nn.tracing import trace

        def of_tensors(*given: Tensor) -> None:
            each = iter(given)
            traced = [next(each) if isinstance(it, Tensor | float) else it for it in leaves]
            inputs, varying = pytree.tree_unflatten(traced, self._structure)
            for (owner, name), value in zip(self._varying, varying, strict=True):
                setattr(owner, name, value)
            self._function(*inputs)

        numbers = [getattr(owner, name) for owner, name in self._varying]
        try:
            return trace(of_tensors, tensors)
        except RuntimeError as error:
            if not self._users:
                raise
            raise SaferlError(
                f"{self._users_names} cannot be captured ({one_line(error, 120)}). A loss may not "
                f"read a tensor, as .item() and `if` do. {_CURE}"
            ) from error
        finally:
            for (owner, name), number in zip(self._varying, numbers, strict=True):
                setattr(owner, name, number)

    def _users_attributes(self) -> list[list[Any]]:
        """Plain values as they are, and any other object by its identity."""
        values = (pytree.tree_leaves(getattr(owner, name)) for owner, name in self._names)
        return [[_frozen_form(leaf) for leaf in leaves] for leaves in values]

    def _require_nothing_frozen(self, leaves: list[Any], tensors: list[Tensor]) -> None:
        now = self._users_attributes()
        for (owner, name), value, frozen in zip(self._names, now, self._frozen, strict=True):
            if value != frozen:
                raise SaferlError(
                    f"{type(owner).__name__}.{name} has changed, but the captured update would go "
                    f"on with its first value. {_CURE}"
                )
        is_due = self._runs >= _FIRST_RETRACE and self._runs.bit_count() == 1
        if is_due and not self._trace.is_like(self._traced(leaves, tensors)):
            raise SaferlError(
                f"The update of {self._users_names} is no longer the one that was captured, as "
                f"something that it reads has changed. {_CURE}"
            )

    @property
    def _users_names(self) -> str:
        return " and ".join(type(owner).__name__ for owner in self._users)


def _frozen_form(value: Any) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    return value.tobytes() if hasattr(value, "tobytes") else id(value)
