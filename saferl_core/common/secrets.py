"""`env.kwargs` may hold an address or a password, so only a hash of its text is ever stored."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

_MASK = re.compile(r"hash:[0-9a-f]{16}")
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
        key: masked(value) if key in ("env.kwargs", "evaluate.shifts") else value
        for key, value in values.items()
    }


def without_passwords(text: str) -> str:
    """Any URI in it loses its user and password."""
    return re.sub(r"(?<=://)\S*@", "***@", text)


@cache
def _hashed(text: str) -> str:
    return "hash:" + hashlib.pbkdf2_hmac("sha256", text.encode(), b"saferl", _ROUNDS, 8).hex()
