"""`make generate`: this checkout's dvc.yaml and params.yaml, and the manual's defaults."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any

from saferl_core.common.files import PACKAGE
from saferl_core.config.profiles import profile
from saferl_core.config.reading import DEFAULTS, dotted, parse, read_yaml, with_values
from saferl_core.config.resolve import settled
from saferl_core.config.writing import params_text
from saferl_core.project.pipeline_file import pipeline_text
from saferl_core.rollout.factory import describe

ROOT = PACKAGE.parent
_PAGE = "docs/params.md"
_RUNS: dict[str, dict[str, Any]] = {
    "the default run": {},
    "with `dea_rrl`": {"method": "dea_rrl"},
    "CarGoal1": {"env.id": "SafetyCarGoal1-v0"},
    "AntGoal1": {"env.id": "SafetyAntGoal1-v0"},
    "HopperVelocity": {"env.id": "SafetyHopperVelocity-v1"},
    "your simulator": {"env.id": "kiln:Kiln"},
    "your machine": dotted(read_yaml(ROOT / "tasks/cart_pole.yaml")),
}


def generated() -> dict[str, str]:
    page = (ROOT / _PAGE).read_text("utf-8")
    table = _defaults()
    page = re.sub(r"(?<=<!-- defaults -->\n).*?(?=<!-- end)", lambda _: table, page, flags=re.S)
    return {"dvc.yaml": pipeline_text(), "params.yaml": params_text(), _PAGE: page}


def _defaults() -> str:
    """The manual's table: a column for each run, and a row for each key that they differ in."""
    runs = [_used_values(values) for values in _RUNS.values()]
    rows = [["Key", *_RUNS], ["---"] * (1 + len(_RUNS))]
    for key in sorted(profile("every_task").keys() & DEFAULTS.keys() - {"runtime.workers"}):
        cells = [json.dumps(run[key]).replace('"', "") if key in run else "" for run in runs]
        if len(set(cells) - {""}) > 1:
            rows.append([f"`{key}`", *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _used_values(values: dict[str, Any]) -> dict[str, Any]:
    """As a run resolves them, without the keys that have no effect on it."""
    written = parse(with_values({}, {"env.source": str(ROOT / "tasks")} | values))
    run = settled(written, describe(written.env))
    rules = [rule for _, section in run.params.sections() for rule in section.idle(run)]
    idle = [pattern for rule in rules if rule.when for pattern in rule.keys.split()]
    # Budgets are never idle, and a gentle sample's size is worth knowing.
    return {
        key: value
        for key, value in run.params.flat().items()
        if key == "sample.steps" or not any(fnmatchcase(key, pattern) for pattern in idle)
    }


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).write_text(text, "utf-8")
