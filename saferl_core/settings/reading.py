"""Reading params.yaml, with errors that name the key and the nearest valid choice."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from saferl_core.common.errors import SaferlError, nearest, one_line
from saferl_core.settings.schema import AUTO, Params

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # counted after YAML aliases are expanded
MAX_DEPTH = 20
DEFAULTS = Params().flat()


def read_yaml(path: Path) -> dict[str, Any]:
    """Read as DVC does: PyYAML would take 3e-4 for text and `no` for false."""
    if not path.is_file():
        raise SaferlError(f"There is no {path} here. Go to a project, or make one: saferl init DIR")
    if path.stat().st_size > MAX_BYTES:
        raise SaferlError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Shorten it.")
    try:
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except (YAMLError, RecursionError) as error:
        raise SaferlError(f"{path} is not valid YAML: {one_line(error)}") from error
    if not isinstance(content, dict):
        raise SaferlError(f"{path} must hold `key: value` pairs.")
    _check_size(content, path)
    return content


def _check_size(content: Any, path: Path) -> None:
    waiting, seen = [(content, 0)], 0
    while waiting:
        item, depth = waiting.pop()
        seen += 1
        if depth > MAX_DEPTH or seen > MAX_VALUES:
            raise SaferlError(
                f"{path} is over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values. "
                "Shorten it."
            )
        if isinstance(item, dict | list):
            children = item.values() if isinstance(item, dict) else item
            waiting += [(child, depth + 1) for child in children]


def with_values(content: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested `content`, with each dotted key of `values` set."""
    result = copy.deepcopy(dict(content))
    for key, value in values.items():
        *sections, name = key.split(".")
        place = result
        for section in sections:
            place = place.setdefault(section, {})
            if not isinstance(place, dict):
                raise SaferlError(f"{key} is not a key. Did you mean {nearest(key, DEFAULTS)}?")
        place[name] = value
    return result


def parse(content: Mapping[str, Any]) -> Params:
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        raise SaferlError("\n".join(_explain(item) for item in error.errors())) from error


def _explain(error: Mapping[str, Any]) -> str:
    key, value = ".".join(map(str, error["loc"])), error["input"]
    if error["type"] in ("extra_forbidden", "invalid_key"):
        if isinstance(value, dict) and value:
            key = f"{key}.{next(iter(value))}"
        return f"{key} is not a key of params.yaml. Did you mean {nearest(key, DEFAULTS)}?"
    if error["type"] == "model_type":
        keys = [name for name in DEFAULTS if name.startswith(f"{key}.")]
        example = next((name for name in keys if name.endswith((".type", ".id"))), keys[0])
        return f"{key} is a section, not a value. Set one of its keys, such as {example}."
    takes_auto = DEFAULTS.get(key) == AUTO
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        choices = list(dict.fromkeys([AUTO] * takes_auto + choices))
        cure = f"Did you mean {nearest(value, choices)}? Choices: {', '.join(choices)}"
    elif error["type"] == "value_error":
        cure = str(error["ctx"]["error"])
    else:
        cure = error["msg"].replace("Input should", "It should") + (", or auto" * takes_auto)
    return f"{key} cannot be {value!r:.80}. {cure}."
