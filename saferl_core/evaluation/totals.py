"""What learning cost, from the records of the four stages before evaluation."""

from collections.abc import Sequence

from saferl_core.common.records import Record
from saferl_core.evaluation.statistics import Figures


def count_totals(records: Sequence[Record]) -> dict[str, Figures]:
    """`offline_data` is what a safety critic learned from, imported rows included. `total` is
    every step on the task, whether or not anything learned from it."""
    sampled, pretrained, trained, _ = records
    unused: Figures = {"steps": 0, "violations": 0 if sampled.task.has_cost else None}
    totals = {"offline_data": unused if sampled.skipped or pretrained.skipped else sampled.summary}
    if not trained.skipped:
        totals = {"training": {k: v for k, v in trained.summary.items() if k != "twin"}} | totals
    total: Figures = {}
    for name in ("steps", "violations"):
        counts = [(record.spent or {}).get(name) for record in records]
        total[name] = None if None in counts else sum(filter(None, counts))
    return totals | {"total": total}


def twin_standing(records: Sequence[Record]) -> Figures | None:
    """Of the last fit."""
    return next((r.summary["twin"] for r in reversed(records) if "twin" in r.summary), None)
