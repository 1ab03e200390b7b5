"""The `plugin` section, and the class that fills each slot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, did_you_mean
from saferl_core.common.plugin import Plugin
from saferl_core.common.settings import NO_FILE, Idle, Problems, Run, Settings, Text, key
from saferl_core.common.user_code import load_object, loaded_object
from saferl_core.config.profiles import BASES, CLASSES


def class_for(slot: str, name: str, source: str, section: str = "plugin") -> type[Plugin]:
    if name in CLASSES[slot]:
        return loaded_object(CLASSES[slot][name])
    if ":" not in name:
        raise SaferlError(
            f"{slot} cannot be {name!r}.{did_you_mean(name, CLASSES[slot])} Choices: "
            f"{', '.join(CLASSES[slot])}, or your own module:Class."
        )
    found, base = load_object(name, Path(source), section), loaded_object(BASES[slot])
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SaferlError(f"{slot} {name} must subclass saferl_core.api.{base.__name__}.")
    return found


def keys_in_use(run: Run) -> dict[str, Any]:
    return {name: it for slot in CLASSES for name, it in run.part(slot).all_keys().items()}


class PluginSettings(Settings):
    name: Text | None = key(None, "what MLflow, tables and legends call it; null: its class's name")
    source: Text = key(NO_FILE, "the file or folder with its code; DVC watches it")
    kwargs: dict[str, Any] = key(
        {}, "your classes' keys, which -S reaches", cap=lambda run, it: keys_in_use(run) | it
    )

    def problems(self, run: Run) -> Problems:
        taken = keys_in_use(run)
        for name, value in self.kwargs.items():
            yield (
                name not in taken,
                f"plugin.kwargs.{name} is in the `keys` of no class in use. They take: "
                f"{', '.join(taken) or 'none'}.",
            )
            usual = taken.get(name)
            yield (
                usual is not None and _sort(value) != _sort(usual),
                f"plugin.kwargs.{name} cannot be {value!r}, as its default is {usual!r}.",
            )

    def idle(self, run: Run) -> Iterator[Idle]:
        ours = not any(":" in run[slot] for slot in CLASSES)
        unread = keys_in_use(run).keys().isdisjoint(run.written("plugin.kwargs"))
        yield Idle(ours, "plugin.name plugin.source", "without a module:Class of your own")
        yield Idle(ours and unread, "plugin.kwargs", "without a class that takes them")


def _sort(value: object) -> type:
    return {int: float, tuple: list}.get(type(value), type(value))
