"""A running job's state as JSON and arrays, and back. An object takes part by naming its
changing attributes in `resumable`."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from saferl_core.common.plugin import Plugin
from saferl_core.datasets.transitions import Transitions

_STATE = (
    *(int, float, str, np.generic, np.ndarray, np.random.Generator),
    *(torch.Tensor, torch.nn.Module, torch.optim.Optimizer),
)


class NotFinite(Exception):
    """A weight is NaN or infinite, so this state is not worth keeping."""


def capture(item: Any, put: Callable[[np.ndarray], Any]) -> Any:
    """`put` stores an array and returns a JSON reference to it."""
    if hasattr(item, "resumable"):
        return {"fields": {name: capture(getattr(item, name), put) for name in _fields(item)}}
    if isinstance(item, torch.optim.Optimizer):
        state = item.state_dict()
        moments = [[index, values] for index, values in state["state"].items()]
        return {"optimizer": capture([moments, state["param_groups"]], put)}
    if isinstance(item, torch.nn.Module):
        return capture(dict(item.state_dict()), put)
    if isinstance(item, Transitions):
        return {"table": capture(item.columns(), put)}
    if isinstance(item, torch.Tensor):
        if not item.isfinite().all():
            raise NotFinite
        return {"tensor": [put(item.detach().cpu().numpy()), item.device.type]}
    if isinstance(item, np.ndarray):
        return {"array": put(item)}
    if isinstance(item, np.random.Generator):
        return {"generator": item.bit_generator.state}
    if isinstance(item, dict):
        return {"dict": {key: capture(value, put) for key, value in item.items()}}
    if isinstance(item, list):
        return [capture(value, put) for value in item]
    if isinstance(item, tuple | deque):
        return {"sequence": [capture(list(item), put), getattr(item, "maxlen", "tuple")]}
    return item.item() if isinstance(item, np.generic) else item


def _fields(item: Any) -> list[str]:
    if not isinstance(item, Plugin):
        return list(item.resumable)
    listed = [name for base in type(item).__mro__ for name in vars(base).get("resumable", ())]
    return list(
        dict.fromkeys(listed + [n for n in item.own_attributes() if _is_state(vars(item)[n])])
    )


def _is_state(item: Any) -> bool:
    """As against a function, a file or the settings, which `__init__` makes again."""
    if isinstance(item, dict):
        return all(isinstance(key, str) for key in item) and _is_state(list(item.values()))
    if isinstance(item, list | tuple | deque):
        return all(map(_is_state, item))
    return item is None or isinstance(item, _STATE) or hasattr(item, "resumable")


def restore(item: Any, state: Any, get: Callable[[Any], np.ndarray]) -> Any:
    """The restored `item`. Objects that others may refer to are changed in place."""
    if isinstance(state, list):
        old = item if isinstance(item, list) and len(item) == len(state) else [None] * len(state)
        return [restore(was, saved, get) for was, saved in zip(old, state, strict=True)]
    if not isinstance(state, dict):
        return state
    ((kind, content),) = state.items()
    if kind == "fields":
        for name, saved in content.items():
            setattr(item, name, restore(getattr(item, name, None), saved, get))
    elif kind == "generator":
        item.bit_generator.state = content
    elif kind == "table":
        return Transitions.from_columns(restore(None, content, get))
    elif kind == "array":
        return get(content)
    elif kind == "tensor":
        saved, device = torch.from_numpy(get(content[0])), content[1]
        if not isinstance(item, torch.Tensor) or item.shape != saved.shape:
            return saved.to(device)
        item.detach().copy_(saved)
    elif kind == "optimizer":
        moments, groups = restore(None, content, get)
        item.load_state_dict({"state": dict(moments), "param_groups": groups})
    elif kind == "sequence":
        items, longest = restore(list(item or ()), content[0], get), content[1]
        return tuple(items) if longest == "tuple" else deque(items, longest)
    elif isinstance(item, torch.nn.Module):
        restore(dict(item.state_dict()), state, get)
    else:
        return {key: restore((item or {}).get(key), saved, get) for key, saved in content.items()}
    return item
