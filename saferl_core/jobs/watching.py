"""Refusing an input that DVC would delete, or whose edits it would not see."""

import os
from pathlib import Path

import psutil

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.records import DATA, STAGES
from saferl_core.common.user_code import lies_in
from saferl_core.config.params import Params
from saferl_core.jobs.definition import users_imports

# Each key that names an input, and the first stage that reads it.
_INPUTS = {
    **dict.fromkeys(("env.source", "sample.model", "sample.files"), "sample_offline"),
    "pretrain.warm_start": "pretrain_critic_recovery",
    **dict.fromkeys(("penalty.source", "online.warm_start"), "train_online"),
    **dict.fromkeys(("iql.files", "iql.warm_start"), "offline_iql"),
}


def require_watchable_inputs(params: Params) -> None:
    values = params.flat()
    for key, reader in _INPUTS.items():
        path = Path(values[key])
        for stage in STAGES[STAGES.index(reader) :]:
            if Path(os.path.abspath(path)).is_relative_to(Path.cwd() / DATA / stage):  # noqa: PTH100
                raise SaferlError(
                    f"{key} lies in {DATA / stage}, which DVC deletes before that stage runs. Copy "
                    "it out of data/ first; if it is gone, `dvc checkout` brings it back."
                )
        for folder, folders, _ in os.walk(path):
            for link in filter(Path.is_symlink, (Path(folder, name) for name in folders)):
                raise SaferlError(
                    f"DVC does not look into the linked folder {link}, so its edits would go "
                    f"unnoticed. Point {key} at that folder itself, or link each file."
                )


def require_watchable_code(params: Params) -> None:
    """A package from elsewhere, such as one of ROS 2's, may be imported: each stage that runs
    checks it, and so does an export."""
    imports = users_imports(params, ("env", "penalty"))
    sources = Path(params.env.source), Path(params.penalty.source)
    for file in sorted(imports.files):
        if not any(lies_in(file, source) for source in sources):
            raise SaferlError(
                f"DVC would not notice edits to {file}. Move it to where env.source points, or "
                "point that at its folder."
            )
    for name, folder in imports.packages.items():
        if params.env.id.partition(":")[0].partition(".")[0] == name:
            raise SaferlError(
                f"DVC would not notice edits to the task in {folder}. Add -S env.source={folder}."
            )
        warn(f"DVC does not watch the package {name} in {folder}. After editing it: dvc repro -f")


def is_forced() -> bool:
    """Whether `dvc repro -f` or the like has started this stage. DVC does not tell it."""
    for process in psutil.Process().parents()[:3]:
        words = process.as_dict(["cmdline"])["cmdline"] or []  # another user's cannot be read
        if any(Path(word).name == "dvc" for word in words[:3]):
            short = [word for word in words if word[:1] == "-" and word[1:].isalpha()]
            return "--force" in words or any("f" in word and "S" not in word for word in short)
    return False
