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
    ("iql.learning_rate", 0.001, "sac.optimizer"),
    ("iql.polyak", 0.02, "sac.optimizer"),
)


def upgrade_params(path: Path) -> list[str]:
    """Returns a line for each kind of change."""
    written, text = dotted(read_yaml(path)), path.read_text("utf-8-sig")
    gone = [key for key in REMOVED_KEYS if key in written]
    for key in gone:
        text = _without(text, key)
    changes = [
        *(f"{key} is gone" for key in gone),
        *_revise(document := editor().load(text), written),
    ]
    parse(document)
    if added := add_missing_keys(document):
        changes.append(f"{len(added)} keys are new")
    if changes:
        with atomic(path) as partial:
            partial.write_text(as_text(document), "utf-8")
    return changes


def _revise(document: Any, written: dict[str, Any]) -> Iterator[str]:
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


def _without(text: str, key: str) -> str:
    """Its lines go, where it has its own. Deleting it would take the comments below with it."""
    section, name = _place(document := editor().load(text), key)
    if section.fa.flow_style() or len(section) == 1:
        del section[name]
        return as_text(document)
    lines, (row, _) = text.splitlines(keepends=True), section.lc.key(name)
    column = lines.pop(row).find("#")
    while column > 0 and row < len(lines) and lines[row].startswith(" " * column + "#"):
        del lines[row]  # the rest of its own comment
    return "".join(lines)
