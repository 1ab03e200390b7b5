"""params.yaml as text, with each key's meaning beside it."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from saferl_core.common.settings import Settings
from saferl_core.config.params import SHIPPED, Params

_HEADER = """\
# The whole configuration. Change it here, or for one experiment: dvc exp run -S method=sqrl
# `auto` is resolved from the method and the task (docs/params.md), and MLflow shows the result.
# `data/none` means "no file". Most runs need only `method`, `seed` and `env`.
"""
_MEANING_COLUMN, _WIDTH = 28, 100


def params_text(values: Mapping[str, Any] = SHIPPED) -> str:
    """Every key at its default, but for these dotted `values`."""
    return _HEADER + "".join(f"{line}\n" for line in _lines(Params(), "", values))


def _lines(section: Settings, prefix: str, values: Mapping[str, Any]) -> Iterator[str]:
    fields, indent = type(section).model_fields, "  " * prefix.count(".")
    for name in _own_keys_first(section):
        value, meaning = getattr(section, name), str(fields[name].description)
        if not prefix:
            yield ""
        if isinstance(value, Settings):
            yield from _explained(f"{indent}{name}:", meaning)
            yield from _lines(value, f"{prefix}{name}.", values)
        else:
            text = _as_yaml(values.get(prefix + name, value))
            yield from _explained(f"{indent}{name}: {text}", meaning)


def _own_keys_first(section: Settings) -> list[str]:
    """What is particular to a section matters more than the shape of its networks."""
    return list(dict.fromkeys([*type(section).__annotations__, *vars(section)]))


def _as_yaml(value: Any) -> str:
    plain = isinstance(value, str) and value[:1].isalpha() and not set(value) & set(" #")
    return value if plain else json.dumps(value)


def _explained(line: str, meaning: str) -> Iterator[str]:
    start = max(_MEANING_COLUMN, len(line) + 2)
    for piece in textwrap.wrap(meaning, max(_WIDTH - start - 2, 40)):
        yield f"{line:{start}}# {piece}"
        line = ""
