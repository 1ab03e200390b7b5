"""`saferl init . --upgrade`: today's keys and defaults in params.yaml, with the user's own values
and comments kept."""

import copy
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq, merge_attrib

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import atomic
from saferl_core.common.parsing import REMOVED_KEYS
from saferl_core.common.settings import AUTO
from saferl_core.config.choosing import asks_for_crashes
from saferl_core.config.reading import DEFAULTS, dotted, parse, read_yaml
from saferl_core.config.writing import add_missing_keys, as_text, editor
from saferl_core.envs.settings import EnvSettings

# params.yaml spells out every default. Each row is a key, the default that it once had, and a key
# whose absence shows that the file is from that time.
_FORMER_DEFAULTS = (
    ("runtime.max_violations", 3, "env.window"),
    ("penalty.threshold", 0.02, "env.window"),
    ("env.real", False, "env.window"),
    ("iql.learning_rate", 0.001, "sac.optimizer"),
    ("iql.polyak", 0.02, "sac.optimizer"),
    ("env.step_seconds", 60, "env.wraps"),
)
# An upgrade once kept this default as if the user had chosen it. Its comment still shows that.
_UNCHOSEN_REAL = re.compile(r"^( +real: false +# )true: every step is on hardware$", re.MULTILINE)


def upgrade_params(path: Path) -> list[str]:
    """Returns a line for each kind of change."""
    written, text = dotted(read_yaml(path)), path.read_text("utf-8-sig")
    if _spell_out(document := editor().load(text), set()):
        text = as_text(document)
    gone = [key for key in REMOVED_KEYS if key in written]
    for key in gone:
        text = _without(text, key)
    meaning = str(EnvSettings.model_fields["real"].description)
    text, unchosen = _UNCHOSEN_REAL.subn(lambda found: found[1] + meaning, text)
    document, revised = editor().load(text), dict(_revise(written, bool(unchosen)))
    for key in revised:
        section, name = _place(document, key)
        section[name] = revised[key][0]
    parse(document)
    changes = [*(f"{key} is gone" for key in gone), *(why for _, why in revised.values())]
    if added := add_missing_keys(document):
        changes.append(f"{len(added)} keys are new")
    if changes:
        kept = {key: value for key, value in written.items() if key not in gone}
        _replace(path, document, DEFAULTS | kept | {key: it[0] for key, it in revised.items()})
    return changes


def _replace(path: Path, document: CommentedMap, values: dict[str, Any]) -> None:
    with atomic(target := path.resolve()) as partial:
        partial.write_text(as_text(document), "utf-8")
        shutil.copymode(target, partial)
        if dotted(read_yaml(partial)) != values:
            raise SaferlError(
                f"{path} is as it was, since the upgrade would have changed its values. Write its "
                "sections as plain `key: value` lines, and try again."
            )


def _spell_out(node: Any, seen: set[int]) -> bool:
    """Replace aliases and merges with their values, or a key added to one section would show in
    another. Returns whether there were any."""
    if not isinstance(node, CommentedMap | CommentedSeq):
        return False
    found = False
    if isinstance(node, CommentedMap) and (found := bool(node.merge)):
        own = dict(node.non_merged_items())
        merged = {name: copy.deepcopy(node[name]) for name in node if name not in own}
        setattr(node, merge_attrib, [])
        node.update(merged)
    for name in list(node) if isinstance(node, CommentedMap) else range(len(node)):
        if isinstance(node[name], CommentedMap | CommentedSeq) and id(node[name]) in seen:
            node[name], found = copy.deepcopy(node[name]), True
        seen.add(id(node[name]))
        found |= _spell_out(node[name], seen)
    node.yaml_set_anchor(None)
    return found


def _revise(
    written: dict[str, Any], real_is_unchosen: bool
) -> Iterator[tuple[str, tuple[Any, str]]]:
    """Each key that gets another value, with that value and the reason."""
    for key, former, newer in _FORMER_DEFAULTS:
        is_old = newer not in written or (key == "env.real" and real_is_unchosen)
        if written.get(key) == former and is_old:
            yield (
                key,
                (DEFAULTS[key], f"{key} was the former default {former}, and is {DEFAULTS[key]}"),
            )
    changed = {key: value for key, value in written.items() if value != DEFAULTS.get(key, value)}
    if written.get("method", AUTO) == AUTO and "env.window" not in written:
        on_a_machine = written.get("env.real") is True or written.get("env.id") == "logs"
        if not on_a_machine and (key := next(iter(asks_for_crashes(changed)), "")):
            yield "method", ("dea_rrl", f"method is dea_rrl, which {key} had chosen")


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
