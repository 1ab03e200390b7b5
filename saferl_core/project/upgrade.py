"""`saferl init . --upgrade`: today's keys in params.yaml, with the user's own values
and comments kept."""

import copy
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq, merge_attrib

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import atomic
from saferl_core.common.parsing import REMOVED_KEYS
from saferl_core.common.settings import AUTO
from saferl_core.config.reading import DEFAULTS, dotted, parse, read_yaml
from saferl_core.config.writing import add_missing_keys, as_text, editor

# Version 0.4 spelled these defaults out. They are `auto` now, which means the same without a
# preset.
_NOW_AUTO = {
    "env.violation_ends_episode": True,
    "env.features": "shaped",
    "evaluate.video_episodes": 1,
    "online.normalize_rewards": False,
    "critic.twin.dynamics_updates": 1200,
    "critic.twin.recovery_updates": 300,
}


def upgrade_params(path: Path) -> list[str]:
    """Returns a line for each kind of change."""
    written, text = dotted(read_yaml(path)), path.read_text("utf-8-sig")
    if _spell_out(document := editor().load(text), set()):
        text = as_text(document)
    gone = [key for key in REMOVED_KEYS if key in written]
    for key in gone:
        text = _without(text, key)
    document = editor().load(text)
    freed = {}
    if "preset" not in written:
        freed = {key: AUTO for key, usual in _NOW_AUTO.items() if written.get(key) == usual}
    for key in freed:
        section, name = _place(document, key)
        section[name] = AUTO
    parse(document)
    changes = [f"{key} is gone" for key in gone] + [f"{key} is now auto" for key in freed]
    if added := add_missing_keys(document):
        changes.append(f"{len(added)} keys are new")
    if changes:
        kept = {key: value for key, value in written.items() if key not in gone}
        _replace(path, document, DEFAULTS | kept | freed)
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
