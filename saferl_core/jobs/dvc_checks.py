"""What a project's dvc.yaml and params must be like for DVC to run its stages."""

import os
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.parsing import UPGRADE
from saferl_core.common.records import DATA, STAGES
from saferl_core.config.params import Params
from saferl_core.config.reading import read_yaml
from saferl_core.jobs.stages import PIPELINE, Stage


def require_current_pipeline(stage: Stage) -> None:
    """If DVC judged by itself whether to start a stage, it would serve stale results."""
    entry = read_yaml(Path("dvc.yaml"))["stages"][stage.name]
    if not entry.get("always_changed"):
        raise SaferlError(
            f"dvc.yaml is from an earlier saferl. Run: dvc checkout, which brings back any outputs "
            f"that DVC has removed, and then: {UPGRADE}"
        )


def require_no_cycle(params: Params) -> None:
    values = params.flat()
    for index, stage in enumerate(PIPELINE):
        for key in stage.files:
            path = Path(os.path.abspath(values[key]))  # noqa: PTH100
            for later in STAGES[index:]:
                if path.is_relative_to(Path.cwd() / DATA / later):
                    raise SaferlError(
                        f"{key} lies in {DATA / later}, which this run replaces. Copy it out of "
                        "data/ first."
                    )
