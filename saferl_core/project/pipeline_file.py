"""dvc.yaml as text, from the stages' own declarations."""

import io
from collections.abc import Callable, Sequence
from typing import Any

from ruamel.yaml import YAML

from saferl_core.common.watchlist import CHANGES
from saferl_core.jobs.stages import PIPELINE, Stage

_RESULTS = "data/evaluate"
_CURVES = {"Return while training": "return", "Violations while training": "violations"}


def pipeline_text(code: Callable[[str], Sequence[str]], header: str) -> str:
    """`code` gives the library's paths that a stage of this name depends on."""
    curves = [
        {title: {"x": "step", "y": {f"{_RESULTS}/plots/training.csv": column}}}
        for title, column in _CURVES.items()
    ]
    content = {
        "stages": {stage.name: _entry(stage, code(stage.name)) for stage in PIPELINE},
        "plots": [*curves, f"{_RESULTS}/plots/agents.png"],
    }
    writer = YAML()
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(content, text := io.StringIO())
    return f"# {header}\n{text.getvalue()}"


def _entry(stage: Stage, code: Sequence[str]) -> dict[str, Any]:
    inputs = [f"data/{name}" for name in stage.upstream] + [f"${{{key}}}" for key in stage.files]
    inputs += [CHANGES.as_posix()] * ("env" in stage.reads)
    entry = {
        "cmd": f"python -m stages.{stage.name}",
        "deps": [*inputs, f"stages/{stage.name}.py", *code],
        "params": [*stage.reads, *stage.follows],
        "outs": [f"data/{stage.name}"],
    }
    if stage is not PIPELINE[-1]:
        return entry
    outs = ("record.json", "episodes.csv", "report.html", "videos", "plots", "traces")
    return entry | {
        # The whole file, or a misspelt section would run nothing and never be reported.
        "params": [{"params.yaml": None}],
        "outs": [f"{_RESULTS}/{name}" for name in outs],
        "metrics": [{f"{_RESULTS}/metrics.json": {"cache": False}}],
    }
