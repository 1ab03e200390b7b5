"""The defaults, which are data: the files under `defaults`, merged in one order."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

Profile = Mapping[str, Any]
Step = tuple[str, Any]  # where a value comes from, and what it is after that


@cache
def profile(name: str) -> Profile:
    return dict(
        YAML(typ="safe", pure=True).load(Path(__file__).with_name("defaults") / f"{name}.yaml")
    )


METHODS: Mapping[str, Profile] = profile("methods")["methods"]
CLASSES: Mapping[str, dict[str, str]] = profile("methods")["classes"]
PRESETS: Mapping[str, Profile] = profile("presets")
BASES: Mapping[str, str] = profile("methods")["bases"]


def layers(kinds: tuple[str, ...], method: str, preset: str | None) -> dict[str, Profile]:
    of_the_task = {f"{name}.yaml": profile(name) for name in ("every_task", *kinds)}
    shared = profile("methods")["every method"]
    of_the_method = {"methods.yaml": shared, f"the method {method}": METHODS[method]}
    of_the_preset = {f"the preset {preset}": PRESETS[preset]["profile"]} if preset else {}
    return of_the_task | of_the_method | of_the_preset


def steps_to(key: str, merged: Mapping[str, Profile], ask: Callable[[str], Any]) -> Iterator[Step]:
    """`ask` gives another key's value."""
    value = None
    for name, layer in merged.items():
        for where, entry in _entries(key, layer, name, ask):
            yield where, (value := _applied(entry, value, ask))


def _entries(key: str, layer: Profile, name: str, ask: Callable[[str], Any]) -> Iterator[Step]:
    if key in layer:
        yield name, layer[key]
    for condition, block in layer.items():
        if condition.startswith("when ") and repr(key) in repr(block):
            _, other, _, wanted = condition.split()
            if str(ask(other)).lower() == wanted:
                yield from _entries(key, block, f"{name}, {condition}", ask)


def _applied(entry: Any, before: Any, ask: Callable[[str], Any]) -> Any:
    if not isinstance(entry, dict):
        return entry
    if "of" in entry:
        return int(entry["times"] * ask(entry["of"]))
    if isinstance(before, list):
        ((how, by),) = entry.items()
        each = by if isinstance(by, list) else [by] * len(before)
        return [_applied({how: it}, old, ask) for old, it in zip(before, each, strict=True)]
    return before * entry["times"] if "times" in entry else min(before, entry["at most"])
