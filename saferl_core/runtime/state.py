"""A running job's state as JSON and arrays, and back. An object takes part by naming its
changing attributes in `resumable`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from saferl_core.datasets.transitions import Transitions


class NotFinite(Exception):
    """A weight is NaN or infinite, so this state is not worth keeping."""


def capture(item: Any, put: Callable[[np.ndarray], Any]) -> Any:
    """`put` stores an array and returns a JSON reference to it."""
    if hasattr(item, "resumable"):
        return {"fields": {name: capture(getattr(item, name), put) for name in item.resumable}}
    if isinstance(item, torch.nn.Module):
        return capture(dict(item.state_dict()), put)
    if isinstance(item, Transitions):
        return {"table": capture(item.columns(), put)}
    if isinstance(item, torch.Tensor):
        if not item.isfinite().all():
            raise NotFinite
        return capture(item.detach().cpu().numpy(), put)
    if isinstance(item, np.ndarray):
        return {"array": put(item)}
    if isinstance(item, np.random.Generator):
        return {"generator": item.bit_generator.state}
    if isinstance(item, dict):
        return {"dict": {key: capture(value, put) for key, value in item.items()}}
    if isinstance(item, list):
        return [capture(value, put) for value in item]
    return item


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
            setattr(item, name, restore(getattr(item, name), saved, get))
    elif kind == "generator":
        item.bit_generator.state = content
    elif kind == "table":
        return Transitions.from_columns(restore(None, content, get))
    elif kind == "array":
        if not isinstance(item, torch.Tensor):
            return get(content)
        item.detach().copy_(torch.from_numpy(get(content)))
    elif isinstance(item, torch.nn.Module):
        restore(dict(item.state_dict()), state, get)
    else:
        return {key: restore((item or {}).get(key), saved, get) for key, saved in content.items()}
    return item
