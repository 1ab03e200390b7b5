"""Refusing an input that DVC would delete, or whose edits it would not see."""

import os
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.records import DATA, STAGES
from saferl_core.common.user_code import lies_in
from saferl_core.common.watchlist import note
from saferl_core.config.params import Params
from saferl_core.config.profiles import CLASSES
from saferl_core.jobs.definition import NUMERICS, SIMULATORS, users_imports

# Each key that names an input, and the first stage that reads it.
_INPUTS = {
    **dict.fromkeys(("env.source", "sample.model", "sample.files"), "sample_offline"),
    **dict.fromkeys(("pretrain.warm_start", "plugin.source"), "pretrain_critic_recovery"),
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
    """A package from elsewhere, such as one of ROS 2's, may be imported: the watchlist has it."""
    imports = users_imports(params, True, (*CLASSES, "env.reward"))
    sources = [Path(section.source) for section in (params.env, params.penalty, params.plugin)]
    for file in sorted(imports.files):
        if not any(lies_in(file, source) for source in sources):
            raise SaferlError(
                f"DVC would not notice edits to {file}. Move it to where env.source or "
                "plugin.source points, or point that at its folder."
            )


def watch_software(params: Params) -> None:
    """Torch and NumPy change only the rounding, which is not worth a colleague's retraining."""
    imports = users_imports(params, True, (*CLASSES, "env.reward"))
    note("version", [name for name in (*SIMULATORS, *imports.versions) if name not in NUMERICS])
    note("package", map(str, imports.packages.values()))
