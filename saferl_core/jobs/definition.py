"""A stage as dvc.yaml declares it, and the key that identifies one run of it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import PACKAGE, files_under
from saferl_core.common.records import DATA, STAGES
from saferl_core.common.settings import NO_FILE, Settings
from saferl_core.config.params import Params
from saferl_core.config.reading import read_yaml

_LIBRARIES = ("torch", "numpy", "numba", "gymnasium", "mujoco", "safety-gymnasium")
_CODE = (("saferl_core",), ("stages",))


@dataclass(frozen=True)
class Definition:
    name: str
    deps: tuple[Path, ...]
    reads: tuple[str, ...]  # sections or dotted keys of params.yaml

    @classmethod
    def load(cls, name: str, params: Params, project: Path = Path()) -> "Definition":
        stage, values = read_yaml(project / "dvc.yaml")["stages"][name], params.flat()
        deps = (re.sub(r"\$\{(.+?)\}", lambda m: values[m[1]], dep) for dep in stage["deps"])
        reads = stage.get("meta", {}).get("reads") or stage["params"]
        return cls(name, tuple(dict.fromkeys(map(Path, deps))), tuple(reads))

    @property
    def upstream(self) -> list[str]:
        return [stage for stage in STAGES if DATA / stage in self.deps]

    def view(self, params: Params) -> Params:
        """`params` with every undeclared key removed. Reading one is then an error, and not a
        stale result."""
        view = params.model_copy(deep=True)
        for name, value in list(vars(view).items()):
            keys = [key for key in self.reads if key.startswith(f"{name}.")]
            if isinstance(value, Settings) and keys and name not in self.reads:
                for key in [key for key in vars(value) if f"{name}.{key}" not in keys]:
                    del vars(value)[key]
            elif name not in self.reads:
                del vars(view)[name]
        return view

    def recorded(self, params: Params) -> dict[str, Any]:
        """Its own sections. A single key of another is left to the stage that reads all of it."""
        values = self.view(params).flat()
        return {key: value for key, value in values.items() if key.split(".")[0] in self.reads}

    def key(
        self, params: Params, project: Path = Path(), stand_ins: Mapping[Path, str] | None = None
    ) -> str:
        """A hash of params, code and inputs. `stand_ins` name inputs that do not exist yet."""
        digest = hashlib.sha256(self.name.encode())
        digest.update(json.dumps(self.view(params).flat(), sort_keys=True).encode())
        digest.update(_libraries(params.env.id).encode())
        for dep in self.deps:
            known = stand_ins and stand_ins.get(dep)
            digest.update((known or self._hash(project, dep)).encode())
        return digest.hexdigest()[:20]

    def made_by(self, params: Params) -> dict[str, str]:
        """Runs with the same params are seeds of one experiment only if these agree too."""
        ours = [dep for dep in self.deps if dep.parts[:1] in _CODE or dep == PACKAGE]
        theirs = [d for d in self.deps if d not in ours and d.name not in STAGES and d.exists()]
        hashes = {"code": ours, "files": [dep for dep in theirs if str(dep) != NO_FILE]}
        found = {
            name: "".join(self._hash(Path(), d) for d in deps) for name, deps in hashes.items()
        }
        found["libraries"] = _libraries(params.env.id)
        return {name: hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in found.items()}

    def _hash(self, project: Path, dep: Path) -> str:
        if not (project / dep).exists():
            raise SaferlError(f"{self.name} needs {dep}, which does not exist. Check the path.")
        digest = hashlib.sha256()
        for file in files_under(project / dep):
            with file.open("rb") as content:
                digest.update(file.relative_to(project / dep).as_posix().encode())
                digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()


@cache
def _libraries(task_id: str) -> str:
    """The versions of those that compute a result, the task's own package included."""
    names = (*_LIBRARIES, re.split(r"[.:]", task_id)[0]) if ":" in task_id else _LIBRARIES
    return " ".join(f"{n} {d.version}" for n in names for d in islice(distributions(name=n), 1))


def require_current_pipeline(params: Params, project: Path = Path()) -> None:
    """The first release's dvc.yaml does not sample anew when the method changes."""
    watched = read_yaml(project / "dvc.yaml")["stages"][STAGES[0]]["params"]
    follows_method = params.env.defaults > 1 or params.critic.source != "crashes"
    if follows_method and "method" not in watched:
        raise SaferlError(
            f"This project's dvc.yaml is too old for method {params.method} with env.defaults "
            f"{params.env.defaults}. Run: saferl init . --upgrade"
        )
