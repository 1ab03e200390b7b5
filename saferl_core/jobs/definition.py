"""A stage as dvc.yaml declares it, and the key that identifies one run of it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import files_under
from saferl_core.common.records import DATA, STAGES
from saferl_core.common.settings import Settings
from saferl_core.config.params import Params
from saferl_core.config.reading import read_yaml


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
            if isinstance(value, Settings) and keys:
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
        for dep in self.deps:
            if stand_ins and dep in stand_ins:
                digest.update(stand_ins[dep].encode())
                continue
            if not (project / dep).exists():
                raise SaferlError(f"{self.name} needs {dep}, which does not exist. Check the path.")
            for file in files_under(project / dep):
                with file.open("rb") as content:
                    digest.update(file.relative_to(project / dep).as_posix().encode())
                    digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()[:20]


def require_current_pipeline(params: Params, project: Path = Path()) -> None:
    """The first release's dvc.yaml does not sample anew when the method changes."""
    watched = read_yaml(project / "dvc.yaml")["stages"][STAGES[0]]["params"]
    follows_method = params.env.defaults > 1 or params.critic.source != "crashes"
    if follows_method and "method" not in watched:
        raise SaferlError(
            f"This project's dvc.yaml is too old for method {params.method} with env.defaults "
            f"{params.env.defaults}. Run: saferl init . --upgrade"
        )
