"""What learning cost, from the records of the four stages before evaluation."""

from typing import NamedTuple

from saferl_core.common.records import Record
from saferl_core.evaluation.statistics import Figures


class EarlierStages(NamedTuple):
    sampled: Record
    pretrained: Record
    trained: Record
    iql: Record

    def totals(self) -> dict[str, Figures]:
        """`offline_data` is what a safety critic learned from, imported rows included. `total` is
        every step on the task, whether or not anything learned from it."""
        sampled, trained = self.sampled, self.trained
        unused: Figures = {"steps": 0, "violations": 0 if sampled.task.has_cost else None}
        learned = not (sampled.skipped or self.pretrained.skipped)
        totals = {"offline_data": sampled.summary if learned else unused}
        if not trained.skipped:
            totals = {
                "training": {k: v for k, v in trained.summary.items() if k != "twin"}
            } | totals
        if simulated := self.pretrained.summary.get("simulated"):
            totals["simulated"] = simulated
        total: Figures = {}
        for name in ("steps", "violations"):
            counts = [(record.spent or {}).get(name) for record in self]
            total[name] = None if None in counts else sum(filter(None, counts))
        return totals | {"total": total}

    def twin(self) -> Figures | None:
        """The validation of the shield that is in charge, and what the first data called for."""
        found = self.pretrained.summary.get("twin", {}) | self.trained.summary.get("twin", {})
        return {"suggested_window": None} | found if found else None


def normalised(figures: Figures, offline: Record) -> Figures:
    """In the manner of DSRL (Liu et al., 2023), by the episodes of the user's files and by a stated
    limit. A run's own replay would give each run another scale."""
    least, most = offline.summary.get("returns", (0, 0))
    cost, limit = figures["cost"], figures.get("cost_limit")
    found: Figures = {"normalized_return": None, "normalized_cost": None}
    if most > least:
        found["normalized_return"] = (figures["return"] - least) / (most - least)
    if cost is not None and limit is not None:
        offset = float(limit == 0)
        found["normalized_cost"] = (cost + offset) / (limit + offset)
    if "cost_limit" in offline.summary:
        found["steered_to"] = offline.summary["cost_limit"]
    return found
