"""A running job's state as JSON and arrays, and back.

An object of ours takes part by naming its changing attributes in `resumable`. Of a user's class,
every attribute is kept. No object is ever rebuilt from its class's name, as a pickle would be: it
must exist already, and is filled in place.
"""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterator
from inspect import getmodule, isroutine
from io import IOBase
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from saferl_core.common.errors import SaferlError
from saferl_core.common.installation import is_users
from saferl_core.common.plugin import Plugin, is_ours
from saferl_core.datasets.transitions import TransitionTable

Put = Callable[[np.ndarray], Any]  # stores an array, and returns a JSON reference to it
Get = Callable[[Any], np.ndarray]
_UNCHANGING = {"unchanging": None}  # a function, a file or settings, which `__init__` makes again


class NotFinite(Exception):
    """A weight is NaN or infinite, so this state is not worth keeping."""


def capture(item: Any, put: Put) -> Any:
    return _Capture(put).of(item, "the state")


def restore(item: Any, state: Any, get: Get) -> Any:
    """The restored `item`. Objects that others may refer to are changed in place."""
    return _Restoration(get).of(item, state, "the state")


def _place_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """The same for a parameter and for its entry in a state dict."""
    return tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()


class _Capture:
    def __init__(self, put: Put) -> None:
        self._put = put
        # A number for each tensor and array, which tells one under two names from two equal ones.
        # They are held, so that no address is used twice.
        self._numbers: dict[object, tuple[int, object]] = {}
        self._open: list[int] = []  # the objects that are being captured

    def of(self, item: Any, where: str) -> Any:
        if item is None or type(item) in (bool, int, float, str):
            return item
        if id(item) in self._open:  # such as a helper's reference to its owner
            return _UNCHANGING
        self._open.append(id(item))
        try:
            return self._of_an_object(item, where)
        finally:
            self._open.pop()

    def _of_an_object(self, item: Any, where: str) -> Any:
        if isinstance(item, torch.Tensor):
            return {"tensor": self._of_a_tensor(item)}
        if isinstance(item, np.ndarray):
            if item.dtype.hasobject:
                raise _cannot_keep(where, "an array of objects")
            return {"array": [self._number(id(item), item), self._put(item)]}
        if isinstance(item, np.generic):
            return {"scalar": [item.dtype.str, item.item()]}
        if isinstance(item, TransitionTable):
            return {"table": self.of(item.columns(), where)}
        if isinstance(item, dict):
            pairs = item.items()
            return {"dict": [[self.of(k, where), self.of(v, where)] for k, v in pairs]}
        if isinstance(item, list):
            return [self.of(value, where) for value in item]
        if isinstance(item, tuple):
            return {"tuple": self.of(list(item), where)}
        if isinstance(item, set | frozenset):
            return {"set": self.of(sorted(item, key=repr), where)}
        if isinstance(item, deque):
            return {"deque": [self.of(list(item), where), item.maxlen]}
        if (state := _generator_state(item)) is not None:
            return {"generator": self.of(state, where)}
        return self._of_its_parts(item, where)

    def _of_its_parts(self, item: Any, where: str) -> Any:
        if hasattr(item, "resumable") and not isinstance(item, type):
            return {"fields": self._fields(item, _resumable_names(item))}
        if isinstance(item, torch.nn.Module):
            if not all(weights.isfinite().all() for weights in item.parameters()):
                raise NotFinite
            own = [] if is_ours(type(item)) else _plain_attributes(item)
            return {"module": [self.of(dict(item.state_dict()), where), self._fields(item, own)]}
        if isinstance(item, type | ModuleType | IOBase):
            return _UNCHANGING
        if hasattr(item, "state_dict") and hasattr(item, "load_state_dict"):
            return {"state_dict": self.of(item.state_dict(), where)}  # an optimiser or a scheduler
        if isinstance(item, Iterator):
            raise _cannot_keep(where, "an iterator")
        if _is_a_users_object(item):
            return {"fields": self._fields(item, _attribute_names(item))}
        return _UNCHANGING

    def _fields(self, item: Any, names: list[str]) -> dict[str, Any]:
        owner = type(item).__name__
        return {name: self.of(getattr(item, name), f"{owner}.{name}") for name in names}

    def _of_a_tensor(self, tensor: torch.Tensor) -> list[Any]:
        values = tensor.detach().cpu()
        array = (values.float() if tensor.dtype == torch.bfloat16 else values).numpy()
        dtype = str(tensor.dtype).removeprefix("torch.")
        number = self._number(_place_of(tensor) if tensor.numel() else id(tensor), tensor)
        is_trained = tensor.requires_grad and tensor.is_leaf
        return [number, self._put(array), dtype, tensor.device.type, is_trained]

    def _number(self, identity: object, item: object) -> int:
        return self._numbers.setdefault(identity, (len(self._numbers), item))[0]


class _Restoration:
    def __init__(self, get: Get) -> None:
        self._get = get
        self._by_number: dict[int, Any] = {}
        self._filled: dict[object, int] = {}  # the number that each existing tensor has taken

    def of(self, item: Any, state: Any, where: str) -> Any:
        if isinstance(state, list):
            return self._items(item, state, where)
        if not isinstance(state, dict):
            return state
        ((kind, content),) = state.items()
        if kind == "tensor":
            return self._tensor(item, *content)
        if kind == "array":
            number, reference = content
            if number not in self._by_number:
                self._by_number[number] = self._get(reference)
            return self._by_number[number]
        if kind == "scalar":
            return np.dtype(content[0]).type(content[1])
        if kind == "table":
            kind_of_table = TransitionTable if item is None else type(item)
            return kind_of_table.from_columns(self.of(None, content, where))
        if kind == "dict":
            return self._dict(item, content, where)
        if kind == "tuple":
            values = self._items(item, content, where)
            return item._make(values) if hasattr(item, "_make") else tuple(values)
        if kind == "set":
            return set(self._items(None, content, where))
        if kind == "deque":
            return deque(self._items(item, content[0], where), content[1])
        self._fill(item, kind, content, where)
        return item

    def _fill(self, item: Any, kind: str, content: Any, where: str) -> None:
        if item is None:
            raise SaferlError(
                f"{where} holds a network or another object that is made while learning, so a "
                "checkpoint cannot bring it back. Make it in __init__, or keep numbers, arrays and "
                "tensors in lists and dicts."
            )
        if kind == "fields":
            self._set_fields(item, content)
        elif kind == "module":
            weights, fields = content
            own = item.state_dict()
            for name, saved in weights["dict"]:
                number, reference, *_ = saved["tensor"]
                own[name].copy_(torch.from_numpy(self._get(reference)))
                self._filled[_place_of(own[name])] = number
            self._set_fields(item, fields)
        elif kind == "state_dict":
            item.load_state_dict(self.of(item.state_dict(), content, where))
        elif kind == "generator":
            _set_generator_state(item, self.of(None, content, where))

    def _set_fields(self, item: Any, fields: dict[str, Any]) -> None:
        for name, saved in fields.items():
            before = getattr(item, name, None)
            after = self.of(before, saved, f"{type(item).__name__}.{name}")
            if after is not before or not hasattr(item, name):
                # A frozen dataclass refuses `setattr`.
                setter = setattr if isinstance(item, torch.nn.Module) else object.__setattr__
                setter(item, name, after)

    def _items(self, item: Any, saved: list[Any], where: str) -> list[Any]:
        before = list(item) if isinstance(item, list | tuple | deque) else []
        before = before if len(before) == len(saved) else [None] * len(saved)
        return [self.of(was, state, where) for was, state in zip(before, saved, strict=True)]

    def _dict(self, item: Any, pairs: list[Any], where: str) -> dict[Any, Any]:
        before = item if isinstance(item, dict) else {}
        after = copy.copy(before)  # so that a defaultdict stays one
        after.clear()
        for saved_key, saved in pairs:
            key = self.of(None, saved_key, where)
            has_a_default = getattr(before, "default_factory", None) is not None
            after[key] = self.of(before[key] if has_a_default else before.get(key), saved, where)
        return after

    def _tensor(
        self, item: Any, number: int, reference: Any, dtype: str, device: str, is_trained: bool
    ) -> torch.Tensor:
        saved = torch.from_numpy(self._get(reference)).to(device, getattr(torch, dtype))
        fits = isinstance(item, torch.Tensor) and (item.shape, item.dtype) == (
            saved.shape,
            saved.dtype,
        )
        if fits and self._filled.get(_place_of(item)) == number:
            return item
        if number in self._by_number:
            return self._by_number[number]
        if fits and _place_of(item) not in self._filled:
            item.detach().copy_(saved)
            saved = item
            self._filled[_place_of(item)] = number
        elif is_trained:
            saved.requires_grad_()
        self._by_number[number] = saved
        return saved


def _resumable_names(item: Any) -> list[str]:
    if not isinstance(item, Plugin):
        return list(item.resumable)
    listed = [name for base in type(item).__mro__ for name in vars(base).get("resumable", ())]
    return list(dict.fromkeys(listed + item.own_attributes()))


def _is_a_users_object(item: Any) -> bool:
    """A library's object may hold anything, such as a lock or a connection."""
    if isinstance(item, SimpleNamespace):
        return True
    file = getattr(getmodule(type(item)), "__file__", None)
    return not isroutine(item) and file is not None and is_users(Path(file))


def _attribute_names(item: Any) -> list[str]:
    slots = [name for cls in type(item).__mro__ for name in vars(cls).get("__slots__", ())]
    return [name for name in [*getattr(item, "__dict__", ()), *slots] if hasattr(item, name)]


def _plain_attributes(module: torch.nn.Module) -> list[str]:
    """Those beside its weights, such as a counter."""
    return sorted(vars(module).keys() - vars(torch.nn.Module()).keys() | {"training"})


def _generator_state(item: Any) -> Any:
    if isinstance(item, np.random.Generator):
        return item.bit_generator.state
    if isinstance(item, np.random.RandomState):
        return item.get_state()
    if isinstance(item, random.Random):
        return item.getstate()
    return item.get_state() if isinstance(item, torch.Generator) else None


def _set_generator_state(item: Any, state: Any) -> None:
    if isinstance(item, np.random.Generator):
        item.bit_generator.state = state
    elif isinstance(item, random.Random):
        item.setstate(state)
    else:
        item.set_state(state)


def _cannot_keep(where: str, what: str) -> SaferlError:
    return SaferlError(
        f"{where} holds {what}, which a checkpoint cannot keep. Use numbers, arrays and tensors, "
        "in lists, dicts or objects of your own."
    )
