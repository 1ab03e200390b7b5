"""dvc.yaml as text, from the stages' own declarations."""

import io
from typing import Any

from ruamel.yaml import YAML

from saferl_core.jobs.stages import PIPELINE, Stage

_HEADER = """\
# Written by saferl. DVC starts every stage, and leaves its outputs in place. The stage compares the
# key of its inputs with that of those outputs, and ends at once if they agree.
"""
_RESULTS = "data/evaluate"
_EVALUATION_OUTPUTS = (
    *("record.json", "episodes.csv", "report.html"),
    *("models", "videos", "plots", "traces"),
)
_CURVES = {"Return while training": "return", "Violations while training": "violations"}


def pipeline_text() -> str:
    curves = [
        {title: {"x": "step", "y": {f"{_RESULTS}/plots/training.csv": column}}}
        for title, column in _CURVES.items()
    ]
    content = {
        "stages": {stage.name: _entry(stage) for stage in PIPELINE},
        "plots": [*curves, f"{_RESULTS}/plots/agents.png"],
    }
    writer = YAML()
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(content, text := io.StringIO())
    return _HEADER + text.getvalue()


def _entry(stage: Stage) -> dict[str, Any]:
    entry: dict[str, Any] = {"cmd": f"python -m stages.{stage.name}", "always_changed": True}
    # These order the stages, and bring data that DVC tracks into a temporary experiment.
    entry["deps"] = [f"data/{name}" for name in stage.upstream]
    entry["deps"] += [f"${{{key}}}" for key in stage.files]
    if stage is not PIPELINE[-1]:
        return entry | {"outs": [{f"data/{stage.name}": {"persist": True}}]}
    return entry | {
        "params": [{"params.yaml": None}],
        "outs": [
            *({f"{_RESULTS}/{name}": {"persist": True}} for name in _EVALUATION_OUTPUTS),
            {f"{_RESULTS}/metrics.json": {"cache": False, "persist": True}},
        ],
        "metrics": [{f"{_RESULTS}/summary.json": {"cache": False, "persist": True}}],
    }
