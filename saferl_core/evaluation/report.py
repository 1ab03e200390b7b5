"""report.html: one file that opens offline."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from saferl_core.common.records import Record
from saferl_core.common.task import Task
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.tables import HEADINGS, result_rows


def write_report(
    folder: Path,
    task: Task,
    groups: Mapping[str, Figures],
    findings: Mapping[str, Any],
    records: Sequence[Record],
    own_params: Mapping[str, Any],
) -> None:
    source = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["percent"] = lambda rate: f"{100 * rate:.3g}%"
    pages.filters["count"] = lambda number: f"{number:,}"
    pages.filters["numbers"] = lambda values: ", ".join(f"{value:.3g}" for value in values)
    params = dict(own_params)
    for record in reversed(records):
        params |= record.params
    page = pages.from_string(source).render(
        task=task,
        params=params,
        groups=groups,
        **findings,
        headings=HEADINGS,
        rows=result_rows(groups),
        pictures={
            p.stem: base64.b64encode(p.read_bytes()).decode() for p in folder.glob("plots/*.png")
        },
    )
    (folder / "report.html").write_text(page, "utf-8")
