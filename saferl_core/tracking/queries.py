"""Reading finished experiments back."""

from dataclasses import dataclass, field
from typing import Any

from saferl_core.common.workspace import Workspace
from saferl_core.tracking.store import CHOSEN_TAG, FAILED_TAG, FILES_TAG, RESULTS, Store


@dataclass(frozen=True)
class Row:
    run_id: str
    params: dict[str, str]
    metrics: dict[str, float]
    chosen: tuple[str, ...] = ()  # the keys that its params.yaml had changed
    files: dict[str, str] = field(default_factory=dict)  # the user's: hashes of name and content
    failed: bool = False


class Results:
    def __init__(self, workspace: Workspace) -> None:
        self._store = Store(workspace)

    def rows(self) -> list[Row]:
        """Those of runs that have finished or failed, oldest first."""
        runs = sorted(self._store.runs(RESULTS), key=lambda run: run.info.start_time)
        return [
            _row(run)
            for run in runs
            if run.info.status == "FINISHED" or FAILED_TAG in run.data.tags
        ]

    def training_curve(self, row: Row, name: str) -> dict[int, float]:
        history = self._store.client.get_metric_history(row.run_id, f"train/{name}")
        return dict(sorted((point.step, point.value) for point in history))


def _row(run: Any) -> Row:
    tags = run.data.tags
    listed = " ".join(text for name, text in tags.items() if name.startswith(FILES_TAG))
    return Row(
        run_id=run.info.run_id,
        params=run.data.params,
        metrics=run.data.metrics,
        chosen=tuple(tags.get(CHOSEN_TAG, "").split()),
        files=dict(pair.split(":") for pair in listed.split()),
        failed=FAILED_TAG in tags,
    )
