"""report.html: one file that opens offline."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from saferl_core.common.records import Record
from saferl_core.common.secrets import masked_params
from saferl_core.common.task import Task
from saferl_core.evaluation.rendering import render
from saferl_core.evaluation.statistics import Figures, is_imagined
from saferl_core.evaluation.tables import CUT_SHORT, HEADINGS, is_cut_short, result_rows
from saferl_core.evaluation.verdicts import Standing, Verdict


def headline(verdicts: Sequence[Verdict]) -> Verdict:
    """The one that a reader must not miss: on the agent that would be used, or else the shield."""
    ours = (verdict for verdict in verdicts if verdict.subject in ("online", "iql", "shield"))
    return next(ours, Verdict("this run", Standing.NOT_EVALUATED, "it says nothing about safety."))


def write_report(
    folder: Path,
    task: Task,
    groups: Mapping[str, Figures],
    findings: Mapping[str, Any],
    records: Sequence[Record],
    own_params: Mapping[str, Any],
) -> None:
    params = dict(own_params)
    for record in reversed(records):
        params |= masked_params(record.params)
    pictures = {
        p.stem: base64.b64encode(p.read_bytes()).decode() for p in folder.glob("plots/*.png")
    }
    render(
        "report.html.jinja",
        folder / "report.html",
        task=task,
        params=params,
        groups=groups,
        **findings,
        headline=headline(findings["verdicts"]),
        imagined=is_imagined,
        headings=HEADINGS,
        rows=result_rows(groups, task),
        cut_short=CUT_SHORT * any(is_cut_short(figures, task) for figures in groups.values()),
        pictures=pictures,
    )
