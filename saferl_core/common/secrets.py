"""A `kwargs` may hold an address or a password, so a text in it is stored as a hash."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

_MASK = re.compile(r"hash:[0-9a-f]{16}")
_USERS_OWN = ("env.kwargs", "env.simulator_kwargs", "plugin.kwargs", "evaluate.shifts")
_SECRET_NAME = re.compile(
    "pass|pw|pin|secret|token|key|auth|cred|licen|login|user|account|host|server|addr|url|uri|dsn",
    re.IGNORECASE,
)
# A task's id, a plain word, or the relative path of a model or a data file.
_HARMLESS = re.compile(
    r"([\w.]+[:/])?[A-Za-z][\w-]*-v\d+|[a-z_]{1,16}"
    r"|\w[\w/-]*\.(xml|urdf|csv|json|ya?ml|npy|npz|h5|hdf5|parquet|mat|txt)"
)
_ROUNDS = 50_000  # so that guessing a short password from its hash is slow


def masked(value: Any) -> Any:
    """Numbers, booleans and the structure stay."""
    if isinstance(value, Mapping):
        return {name: masked(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    if value is None or isinstance(value, int | float) or _MASK.fullmatch(str(value)):
        return value
    return _hashed(str(value))


def masked_json(kwargs: Mapping[str, Any] | str) -> str:
    """Of a mapping, or of the JSON that a file of format 2 holds in clear."""
    content = json.loads(kwargs) if isinstance(kwargs, str) else kwargs
    return json.dumps(masked(content), sort_keys=True)


def masked_params(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted params, as they may be recorded."""
    return {
        key: _masked_if_unsure(key, value) if key.startswith(_USERS_OWN) else value
        for key, value in values.items()
    }


def _masked_if_unsure(name: str, value: Any) -> Any:
    """A table must still say which task a row is of."""
    if _SECRET_NAME.search(name.rpartition(".")[2]):
        return masked(value)
    if isinstance(value, Mapping):
        return {inner: _masked_if_unsure(str(inner), item) for inner, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked_if_unsure(name, item) for item in value]
    if callable(value):  # its text would hold its address in memory
        return getattr(value, "__qualname__", type(value).__qualname__)
    return value if isinstance(value, str) and _HARMLESS.fullmatch(value) else masked(value)


def without_passwords(text: str) -> str:
    """Any URI in it loses its user and password."""
    return re.sub(r"(?<=://)\S*@", "***@", text)


@cache
def _hashed(text: str) -> str:
    return "hash:" + hashlib.pbkdf2_hmac("sha256", text.encode(), b"saferl", _ROUNDS, 8).hex()
