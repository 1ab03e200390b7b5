"""A stage with the files that it depends on, and the key that identifies one run of it."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE, files_under
from saferl_core.common.imports import (
    Imports,
    imports_of,
    meaning_hash,
    named_data,
    tree_hash,
    versions_of,
)
from saferl_core.common.parsing import UPGRADE
from saferl_core.common.records import DATA, STAGES
from saferl_core.common.secrets import masked_params
from saferl_core.common.settings import NO_FILE, Settings
from saferl_core.common.user_code import lies_in, search_in
from saferl_core.common.watchlist import CHANGES, changed_files
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.reading import read_yaml
from saferl_core.envs.settings import INERT_KEYS
from saferl_core.jobs.stages import Stage

NUMERICS = ("torch", "numpy", "numba")
SIMULATORS = ("gymnasium", "mujoco", "safety-gymnasium")
LIBRARIES = (*NUMERICS, *SIMULATORS)
_CODE = (("saferl_core",), ("stages",))

Ingredients = dict[str, str]  # all that a result depends on: each thing's name, and its hash


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def key_of(ingredients: Ingredients, ignoring: Collection[str] = ()) -> str:
    return digest({name: value for name, value in ingredients.items() if name not in ignoring})


def users_imports(params: Params, of_the_task: bool, keys: Collection[str]) -> Imports:
    """Of the task, its controller and its limits, and of what these keys name."""
    env, values = params.env, params.flat()
    references = [values[key] for key in keys]
    if of_the_task:
        references += [env.id, env.controller, *(it.get("function") for it in env.limits.values())]
    for source in (params.penalty.source, params.plugin.source, env.source):
        if source != NO_FILE:
            search_in(Path(source))
    modules = [text.partition(":")[0] for text in references if text and ":" in text]
    return imports_of(modules, Path(env.source))


@dataclass(frozen=True)
class Definition:
    stage: Stage
    deps: tuple[Path, ...]
    state: Path  # the project's, which has the list of the files that its task opens

    @classmethod
    def load(cls, stage: Stage, params: Params, project: Path = Path()) -> "Definition":
        """As the project's dvc.yaml declares it."""
        entry, values = read_yaml(project / "dvc.yaml")["stages"][stage.name], params.flat()
        watched = [*entry["params"], *entry["deps"]]
        needed = [*stage.reads, *stage.follows] * ({"params.yaml": None} not in watched)
        needed += [CHANGES.as_posix()] * ("env" in stage.reads)
        for name in [*needed, *(f"${{{key}}}" for key in stage.files)]:
            if name not in watched:
                raise SaferlError(
                    f"dvc.yaml does not watch {name} for {stage.name}. Run: {UPGRADE}"
                )
        deps = (re.sub(r"\$\{(.+?)\}", lambda m: values[m[1]], dep) for dep in entry["deps"])
        paths = [path for path in dict.fromkeys(map(Path, deps)) if path != CHANGES]
        return cls(stage, tuple(paths), Workspace.here().state)

    def view(self, params: Params) -> Params:
        """`params` with every undeclared key removed. Reading one is then an error, and not a
        stale result."""
        view, reads = params.model_copy(deep=True), self.stage.reads
        for name, value in list(vars(view).items()):
            keys = [key for key in reads if key.startswith(f"{name}.")]
            if isinstance(value, Settings) and keys and name not in reads:
                for key in [key for key in vars(value) if f"{name}.{key}" not in keys]:
                    del vars(value)[key]
            elif name not in reads:
                del vars(view)[name]
        return view

    def values(self, params: Params) -> dict[str, Any]:
        """Those that its result depends on, with no secret in them."""
        values = masked_params(self.view(params).flat())
        inert = set(INERT_KEYS) - (
            {"env.safe_action"} if values.get("env.max_action_change") else set()
        )
        inert |= {"plugin.source", "plugin.kwargs"}  # it has its classes' code and keys instead
        own = {name for slot in self.stage.slots for name in params.part(slot).all_keys()}
        values |= {f"plugin.kwargs.{name}": params.plugin.kwargs[name] for name in sorted(own)}
        return {key: value for key, value in values.items() if key not in inert}

    def recorded(self, params: Params) -> dict[str, Any]:
        """Its own sections. A single key of another is left to the stage that reads all of it."""
        values = self.values(params)
        return {
            key: value
            for key, value in values.items()
            if key.split(".")[0] in (*self.stage.reads, "plugin")
        }

    def ingredients(
        self, params: Params, project: Path = Path(), stand_ins: Mapping[Path, str] | None = None
    ) -> Ingredients:
        """`stand_ins` name inputs that do not exist yet."""
        found = {key: digest(value) for key, value in self.values(params).items()}
        for dep in self.deps:
            if dep.name in STAGES and dep.parent.name == DATA.name:
                # A later attempt that stopped has left its report there, which nothing reads.
                known = (stand_ins or {}).get(dep)
                found[dep.name] = known or tree_hash(self._found(project / dep), "report.html")
        files = self.users_files(params, project)
        found |= {os.path.relpath(path, project): value for path, value in files.items()}
        return found | {"stage": self.stage.name} | self._software(params, project)

    def users_files(self, params: Params, project: Path = Path()) -> dict[Path, str]:
        """Each that it reads, and its hash. A machine is not driven again for a file that its
        task does not use, nor a stage run for another's class, so there that is only what the
        code imports, names or opens."""
        imports, source = self._imports(params), Path(params.env.source)
        deps = [d for d in self.deps if not self._is_ours(d) and d.name not in STAGES]
        files = [f for f in imports.files if not any(lies_in(f, dep) for dep in deps)]
        files += [f for p in imports.packages.values() for f in files_under(p) if f.suffix == ".py"]
        for dep in deps:
            is_plugins = dep == Path(params.plugin.source) and not (
                dep == source and "env" in self.stage.reads
            )
            if is_plugins or (dep == source and params.env.real):
                used = [*imports.files, *named_data(imports.files, dep, str(params.env.kwargs))]
                files += [project / os.path.relpath(f) for f in used if lies_in(f, dep)]
            elif str(dep) != NO_FILE:
                files += files_under(self._found(project / dep))
        if "env" in self.stage.reads:
            known = {file.resolve() for file in files}
            files += [
                f for f in changed_files(self.state, params.env.id) if f.resolve() not in known
            ]
        return {file: meaning_hash(file) for file in sorted(files)}

    def _software(self, params: Params, project: Path) -> Ingredients:
        code = [tree_hash(self._found(project / dep)) for dep in self.deps if self._is_ours(dep)]
        versions = self._imports(params).versions
        simulators = {
            f"the package {name}": v for name, v in versions.items() if name not in LIBRARIES
        }
        return {"saferl": digest(code), "libraries": digest(versions_of(LIBRARIES))} | simulators

    def made_by(self, params: Params, ingredients: Ingredients) -> dict[str, str]:
        """Runs with the same params are seeds of one experiment only if these agree too."""
        names = ("saferl", "libraries", "the package ")
        software = {
            name: value
            for name, value in ingredients.items()
            if name in names or name.startswith(names[2])
        }
        files = sorted(self.users_files(params).values())
        found = {"code": software.pop("saferl"), "files": files, "libraries": software}
        return {name: digest(content)[:8] for name, content in found.items()}

    def _imports(self, params: Params) -> Imports:
        stage = self.stage
        return users_imports(params, "env" in stage.reads, (*stage.slots, *stage.calls))

    def _is_ours(self, dep: Path) -> bool:
        return dep.parts[:1] in _CODE or dep == PACKAGE

    def _found(self, path: Path) -> Path:
        if not path.exists():
            raise SaferlError(
                f"{self.stage.name} needs {path}, which does not exist. Check the path."
            )
        return path
