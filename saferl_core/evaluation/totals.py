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
        total: Figures = {}
        for name in ("steps", "violations"):
            counts = [(record.spent or {}).get(name) for record in self]
            total[name] = None if None in counts else sum(filter(None, counts))
        return totals | {"total": total}

    def twin(self) -> Figures | None:
        """The rehearsal of the shield that is in charge, and what the first data called for."""
        found = self.pretrained.summary.get("twin", {}) | self.trained.summary.get("twin", {})
        return {"suggested_window": None, "doubts": []} | found if found else None


def normalised(figures: Figures, offline: Record, cost_limit: float) -> Figures:
    """As DSRL has them (Liu et al., 2023), over the episodes of the offline data."""
    least, most = offline.summary.get("returns", (0, 0))
    spare, cost = float(cost_limit == 0), figures["cost"]
    return {
        "normalized_return": (figures["return"] - least) / (most - least) if most > least else None,
        "normalized_cost": None if cost is None else (cost + spare) / (cost_limit + spare),
    }
