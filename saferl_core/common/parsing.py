"""Checking settings, with errors that name the key and the nearest valid choice."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from saferl_core.common.errors import SaferlError, among, did_you_mean
from saferl_core.common.settings import AUTO, Settings

UPGRADE = "saferl init . --upgrade"
REMOVED_KEYS = ("env.defaults", "online.imagined_share")
Kind = TypeVar("Kind", bound=Settings)


def parse_as(kind: type[Kind], content: Mapping[str, Any], prefix: str = "") -> Kind:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        defaults = {prefix + key: value for key, value in kind().flat().items()}
        lines = (_explain(item, prefix, defaults) for item in error.errors())
        raise SaferlError("\n".join(lines)) from error


def _explain(error: Mapping[str, Any], prefix: str, defaults: Mapping[str, Any]) -> str:
    key, value = prefix + ".".join(map(str, error["loc"])), error["input"]
    if error["type"] in ("extra_forbidden", "invalid_key"):
        if isinstance(value, dict) and value:
            key = f"{key}.{next(iter(value))}"
        if key in REMOVED_KEYS:
            return f"{key} is no longer a key. Remove it. In a project: {UPGRADE}"
        return f"{key} is not a key of params.yaml.{did_you_mean(key, defaults)}"
    if error["type"] == "model_type":
        keys = [name for name in defaults if name.startswith(f"{key}.")]
        example = next((name for name in keys if name.endswith((".type", ".id"))), keys[0])
        return f"{key} is a section, not a value. Set one of its keys, such as {example}."
    takes_auto = defaults.get(key) == AUTO
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        if takes_auto:
            choices = [AUTO, *choices]
        choices = list(dict.fromkeys(choices))
        cure = among(value, choices)
    elif error["type"] == "value_error":
        cure = str(error["ctx"]["error"])
    else:
        cure = error["msg"].replace("Input should", "It should")
        if takes_auto:
            cure += ", or auto"
    return f"{key} cannot be {value!r:.80}. {cure}."
