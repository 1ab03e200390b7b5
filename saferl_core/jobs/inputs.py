"""All that a stage's result depends on. The hash of that is the result's key."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE, files_under
from saferl_core.common.hashing import digest, file_hash
from saferl_core.common.imports import Imports, our_imports, users_imports, versions_of
from saferl_core.common.installation import lies_in
from saferl_core.common.secrets import masked_params
from saferl_core.common.settings import NO_FILE, Settings
from saferl_core.common.user_code import search_in
from saferl_core.config.params import Params
from saferl_core.config.profiles import CLASSES
from saferl_core.envs.settings import INERT_KEYS
from saferl_core.jobs.named_files import named_files, paths_in
from saferl_core.jobs.stages import PIPELINE, Stage

# A new version of these changes only the rounding, which is not worth a colleague's retraining.
NUMERICS = ("torch", "numpy", "numba")
SIMULATORS = ("gymnasium", "mujoco", "safety-gymnasium")
LIBRARIES = (*NUMERICS, *SIMULATORS)

Ingredients = dict[str, str]  # each thing that a result depends on, by name, with its hash


def key_of(ingredients: Ingredients, ignoring: Collection[str] = ()) -> str:
    return digest({name: value for name, value in ingredients.items() if name not in ignoring})


def view_of(stage: Stage, params: Params) -> Params:
    """`params` with every key removed that the stage does not declare. Reading one is then an
    error, and not a stale result."""
    view = params.model_copy(deep=True)
    for name, section in list(vars(view).items()):
        if name in stage.reads:
            continue
        declared = [key.partition(".")[2] for key in stage.reads if key.startswith(f"{name}.")]
        if isinstance(section, Settings) and declared:
            for key in vars(section).keys() - declared:
                del vars(section)[key]
        else:
            del vars(view)[name]
    return view


def values_of(stage: Stage, params: Params) -> dict[str, Any]:
    """The resolved params that its result depends on, with no secret in them."""
    values = view_of(stage, params).flat()
    # In place of the `plugin` section, it has its own classes' code and keys.
    inert = {*INERT_KEYS, "plugin.source", "plugin.kwargs"}
    if values.get("env.max_action_change"):
        inert.remove("env.safe_action")
    for slot in stage.slots:
        for name in params.part(slot).all_keys():
            values[f"plugin.kwargs.{name}"] = params.plugin.kwargs[name]
    return masked_params({key: value for key, value in values.items() if key not in inert})


def recorded_values(stage: Stage, params: Params) -> dict[str, Any]:
    """Its own sections. A single key of another is left to the stage that reads all of it."""
    sections = (*stage.reads, "plugin")
    return {k: v for k, v in values_of(stage, params).items() if k.split(".")[0] in sections}


def our_code_hash(stage: Stage) -> str:
    """Of what it imports, so that editing a plot retrains nothing, and editing a loss does."""
    classes = (reference for slot in stage.slots for reference in CLASSES[slot].values())
    files = our_imports([stage.module, *(reference.partition(":")[0] for reference in classes)])
    if stage is PIPELINE[-1]:
        files.update(PACKAGE.glob("evaluation/**/*.jinja"))
    return digest({file.relative_to(PACKAGE).as_posix(): file_hash(file) for file in files})


@dataclass(frozen=True)
class UsersCode:
    """Some of the user's code, with its data. `params` may be as they were written."""

    references: tuple[str, ...]  # each is module:name
    sources: tuple[Path, ...]
    kwargs: tuple[Any, ...]

    @classmethod
    def of(cls, params: Params, task: bool, keys: Collection[str] = ()) -> "UsersCode":
        """That of the task, if `task`, and of whatever these keys name."""
        env, values = params.env, params.flat()
        for source in (params.penalty.source, params.plugin.source, env.source):
            if source != NO_FILE:
                search_in(Path(source))
        of_the_task = [values[key] for key in keys if key not in CLASSES]
        classes = _references(values[key] for key in keys if key in CLASSES)
        if task:
            of_the_task += [env.id, env.controller, env.wrapper, env.simulator]
            of_the_task += [limit.get("function") for limit in env.limits.values()]
        of_the_task = _references(of_the_task)
        sources = [env.source] if of_the_task else []
        kwargs: list[Any] = [env.kwargs, env.simulator_kwargs] if task else []
        if classes:
            sources += [params.plugin.source, params.penalty.source]
            kwargs.append(params.plugin.kwargs)
        if "evaluate.shifts" in keys:
            kwargs.append(params.evaluate.shifts)
        paths = tuple(Path(source) for source in sources if source != NO_FILE)
        return cls((*of_the_task, *classes), paths, tuple(kwargs))

    @cached_property
    def imports(self) -> Imports:
        return users_imports(reference.partition(":")[0] for reference in self.references)

    def files(self, on_a_machine: bool = False) -> list[Path]:
        """Every file of its sources, and the modules that it imports from elsewhere. A machine is
        not driven again for a file that its code neither imports nor mentions."""
        modules = sorted(self.imports.files)
        in_sources = [file.absolute() for source in self.sources for file in files_under(source)]
        if not on_a_machine:
            known = {file.resolve() for file in in_sources}
            return in_sources + [module for module in modules if module not in known]
        text = "".join(module.read_text("utf-8", "replace") for module in modules)
        data = (file for file in in_sources if file.suffix != ".py")
        return modules + [file for file in data if self._is_mentioned(file, text)]

    def named_files(self, on_a_machine: bool = False) -> set[Path]:
        """Beyond its sources."""
        if on_a_machine:
            return {path for path in paths_in(self.kwargs) if path.is_file()}
        folders = [source.absolute() for source in self.sources if source.is_dir()]
        found = named_files(self.kwargs, self.imports.files, folders)
        return {file for file in found if not any(lies_in(file, it) for it in self.sources)}

    def versions(self) -> Ingredients:
        imported = self.imports.versions
        own = {f"the package {name}": imported[name] for name in imported.keys() - LIBRARIES}
        return {"libraries": digest(versions_of(SIMULATORS))} | own

    def _is_mentioned(self, file: Path, text: str) -> bool:
        source = next(it.absolute() for it in self.sources if file.is_relative_to(it.absolute()))
        return any(part in text for part in file.relative_to(source).parts)


def users_code_of(stage: Stage, params: Params) -> UsersCode:
    return UsersCode.of(params, "env" in stage.reads, (*stage.slots, *stage.calls))


def data_files_of(stage: Stage, params: Params) -> list[Path]:
    """The data sets and saved models that its keys name."""
    values, files = params.flat(), []
    for key in stage.files:
        if (name := values[key]) == NO_FILE:
            continue
        if not Path(name).exists():
            raise SaferlError(f"{stage.name} needs {name}, which does not exist. Check {key}.")
        files += files_under(Path(name))
    return files


def file_ingredients(hashes: dict[str, str], root: Path) -> Ingredients:
    """Under the names that the user knows them by."""
    return {
        name if Path(name).is_absolute() else os.path.relpath(root / name): found
        for name, found in hashes.items()
    }


def _references(values: Iterable[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str) and ":" in value]
