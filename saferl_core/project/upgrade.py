"""`saferl init . --upgrade`: new keys for an older params.yaml, with the user's values kept."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from saferl_core.common.files import atomic
from saferl_core.common.settings import Settings
from saferl_core.config.params import Params
from saferl_core.config.reading import parse, read_yaml


class _SpellsNull(RoundTripRepresenter):
    """A class of its own, since ruamel keeps representers on the class, for the whole process."""


_SpellsNull.add_representer(type(None), SafeRepresenter.represent_none)


def add_missing_keys(path: Path) -> list[str]:
    """Each gets the value that its absence meant, so no result changes. Returns their names."""
    parse(read_yaml(path))
    editor = YAML()
    editor.width, editor.preserve_quotes = 4096, True
    editor.Representer = _SpellsNull
    content = editor.load(path.read_bytes())
    if added := list(_fill(content, Params(), "")):
        editor.dump(content, text := io.StringIO())
        with atomic(path) as partial:
            partial.write_text(text.getvalue(), "utf-8")
    return added


def _fill(content: Any, section: Settings, prefix: str) -> Iterator[str]:
    for name, default in reversed(vars(section).items()):
        nested = isinstance(default, Settings)
        if name not in content:
            meaning = type(section).model_fields[name].description
            content.insert(0, name, CommentedMap() if nested else default, meaning)
            yield from [] if nested else [prefix + name]
        if nested:
            yield from _fill(content[name], default, f"{prefix}{name}.")
