"""params.yaml as a document that keeps comments, with each key's meaning beside it."""

import io
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from saferl_core.common.settings import Settings
from saferl_core.config.params import Params

_HEADER = """\
# The whole configuration. Change it here, or for one experiment: dvc exp run -S method=sqrl
# Most runs need only the first ten keys. `auto` follows from the task and the method, and
# `saferl doctor --explain KEY` says how. `data/none` means "no file".
"""
_MEANING_COLUMN = 28  # where comments begin: past most keys and their values


class _SpellsNull(RoundTripRepresenter):
    """A class of its own, since ruamel keeps representers on the class, for the whole process."""


_SpellsNull.add_representer(type(None), SafeRepresenter.represent_none)


def editor() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes, yaml.Representer = 4096, True, _SpellsNull
    return yaml


def as_text(document: CommentedMap) -> str:
    editor().dump(document, text := io.StringIO())
    return text.getvalue()


def params_text() -> str:
    """Every key at its default."""
    add_missing_keys(document := CommentedMap())
    for name in document:
        document.yaml_set_comment_before_after_key(name, before="\n")
    for name, heading in (
        ("real", "For hardware (docs/hardware.md):"),
        ("window", "Seldom needed:"),
    ):
        document["env"].yaml_set_comment_before_after_key(name, before=heading, indent=2)
    return _HEADER + as_text(document)


def add_missing_keys(document: CommentedMap) -> list[str]:
    """Returns their dotted names."""
    return list(_fill(document, Params(), ""))


def _fill(content: Any, section: Settings, prefix: str) -> Iterator[str]:
    # What is particular to a section matters more than the shape of its networks.
    names = dict.fromkeys([*type(section).__annotations__, *vars(section)])
    for name in reversed(names):  # each goes to the top, where it parts no comment from its key
        default = getattr(section, name)
        nested = isinstance(default, Settings)
        if name not in content:
            content.insert(0, name, CommentedMap() if nested else default)
            meaning = type(section).model_fields[name].description
            content.yaml_add_eol_comment(meaning, name, _MEANING_COLUMN)
            yield from [] if nested else [prefix + name]
        if nested:
            yield from _fill(content[name], default, f"{prefix}{name}.")
