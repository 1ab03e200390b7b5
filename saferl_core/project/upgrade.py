"""`saferl init . --upgrade`: today's keys and defaults in params.yaml, with the user's own values
and comments kept."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from saferl_core.common.files import atomic
from saferl_core.common.parsing import REMOVED_KEYS
from saferl_core.common.settings import AUTO
from saferl_core.config.choosing import asks_for_crashes
from saferl_core.config.reading import DEFAULTS, dotted, parse, read_yaml
from saferl_core.config.writing import add_missing_keys, as_text, editor

# params.yaml spells out every default. Each row is a key, the default that it once had, and a key
# whose absence shows that the file is from that time.
_FORMER_DEFAULTS = (
    ("runtime.max_violations", 3, "env.window"),
    ("penalty.threshold", 0.02, "env.window"),
)


def upgrade_params(path: Path) -> list[str]:
    """Returns a line for each kind of change."""
    written, document = dotted(read_yaml(path)), editor().load(path.read_bytes())
    changes = list(_revise(document, written))
    parse(document)
    if added := add_missing_keys(document):
        changes.append(f"{len(added)} keys are new")
    if changes:
        with atomic(path) as partial:
            partial.write_text(as_text(document), "utf-8")
    return changes


def _revise(document: Any, written: dict[str, Any]) -> Iterator[str]:
    for key in REMOVED_KEYS:
        if key in written:
            _remove(*_place(document, key))
            yield f"{key} is gone"
    for key, former, newer in _FORMER_DEFAULTS:
        if written.get(key) == former and newer not in written:
            section, name = _place(document, key)
            section[name] = DEFAULTS[key]
            yield f"{key} was the former default {former}, and is {DEFAULTS[key]}"
    changed = {key: value for key, value in written.items() if value != DEFAULTS.get(key, value)}
    if written.get("method", AUTO) == AUTO and "env.window" not in written:
        on_a_machine = written.get("env.real") is True or written.get("env.id") == "logs"
        if not on_a_machine and (key := next(iter(asks_for_crashes(changed)), "")):
            document["method"] = "dea_rrl"
            yield f"method is dea_rrl, which {key} had chosen"


def _place(document: Any, key: str) -> tuple[Any, str]:
    *sections, name = key.split(".")
    for section in sections:
        document = document[section]
    return document, name


def _remove(section: Any, name: str) -> None:
    """ruamel files the lines below a key under that key, so those pass to the key above."""
    names, note = list(section), section.ca.items.pop(name, [None] * 4)[2]
    below = note.value.partition("\n")[2] if note else ""
    del section[name]
    if below and names.index(name):
        notes = section.ca.items.setdefault(names[names.index(name) - 1], [None] * 4)
        note.value = (notes[2].value if notes[2] else "\n") + below
        notes[2] = note
