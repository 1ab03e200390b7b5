"""Reading params.yaml."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from saferl_core.common.errors import SaferlError, did_you_mean, one_line
from saferl_core.common.parsing import parse_as
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.presets import keys_of_the_preset

MAX_BYTES = 1_000_000  # a whole params.yaml has under 20,000
MAX_VALUES = 100_000  # counted after YAML aliases are expanded
MAX_DEPTH = 20  # levels; ours go three deep, and the rest is room for env.kwargs
DEFAULTS = Params().flat()


def read_yaml(path: Path) -> dict[str, Any]:
    """Read as DVC does: PyYAML would take 3e-4 for text and `no` for false."""
    if not path.is_file():
        raise SaferlError(f"There is no {path} here. Go to a project, or make one: saferl init DIR")
    if path.stat().st_size > MAX_BYTES:
        raise SaferlError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Shorten it.")
    try:
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except ValueError as error:
        raise SaferlError(
            f"{path} holds an impossible date or number ({one_line(error, 80)}). Correct it, or "
            "put it in quotes if it is text."
        ) from error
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
                raise SaferlError(f"{key} is not a key.{did_you_mean(key, DEFAULTS)}")
        place[name] = value
    return result


def dotted(content: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested `content`, under their dotted keys."""
    values: dict[str, Any] = {}
    for name, value in content.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping) and key not in DEFAULTS
        values |= dotted(value, f"{key}.") if is_section else {key: value}
    return values


def parse(content: Mapping[str, Any]) -> Params:
    params = parse_as(Params, content)
    keys = keys_of_the_preset(params)
    return parse_as(Params, with_values(content, keys)) if keys else params


def settings_of(workspace: Workspace) -> Params:
    """Those of its project, or of the last call of `api.run` on its folder."""
    paths = (workspace.data.parent / "params.yaml", workspace.last_call)
    return parse(next((read_yaml(path) for path in paths if path.exists()), {}))
