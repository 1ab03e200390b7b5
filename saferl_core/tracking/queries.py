"""Reading finished experiments back."""

import math
import sqlite3
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.tracking.store import CHOSEN_TAG, RESULTS, Store, own_database


@dataclass(frozen=True)
class Row:
    run_id: str
    params: dict[str, str]
    metrics: dict[str, float]
    chosen: tuple[str, ...] = ()  # the keys that its params.yaml had changed


class Results:
    """Through MLflow's client, from any store."""

    def __init__(self, workspace: Workspace) -> None:
        self._store = Store(workspace)

    def finished_rows(self) -> list[Row]:
        """Oldest first."""
        runs = self._store.runs(RESULTS, "attributes.status = 'FINISHED'")
        runs.sort(key=lambda run: run.info.start_time)
        return [_row(it.info.run_id, it.data.params, it.data.metrics, it.data.tags) for it in runs]

    def training_curve(self, row: Row, name: str) -> dict[int, float]:
        history = self._store.client.get_metric_history(row.run_id, f"train/{name}")
        return dict(sorted((point.step, point.value) for point in history))


class OwnResults:
    """The same from the project's own file, as MLflow takes longer to load than a table to make."""

    def __init__(self, database: Path) -> None:
        self._uri = f"{database.as_uri()}?mode=ro"

    def finished_rows(self) -> list[Row]:
        runs = self._ask(
            "SELECT run_uuid FROM runs JOIN experiments USING (experiment_id) "
            "WHERE experiments.name = ? AND status = 'FINISHED' "
            "AND runs.lifecycle_stage = 'active' ORDER BY start_time",
            RESULTS,
        )
        return [
            _row(
                run,
                dict(self._ask("SELECT key, value FROM params WHERE run_uuid = ?", run)),
                self._numbers(
                    "SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", run
                ),
                dict(self._ask("SELECT key, value FROM tags WHERE run_uuid = ?", run)),
            )
            for (run,) in runs
        ]

    def training_curve(self, row: Row, name: str) -> dict[int, float]:
        query = "SELECT step, value, is_nan FROM metrics WHERE run_uuid = ? AND key = ?"
        return self._numbers(f"{query} ORDER BY step, value", row.run_id, f"train/{name}")

    def _numbers(self, query: str, *values: str) -> dict[Any, float]:
        return {key: math.nan if is_nan else it for key, it, is_nan in self._ask(query, *values)}

    def _ask(self, query: str, *values: str) -> list[Any]:
        try:
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise SaferlError(
                f"MLflow's store cannot be read ({error}). "
                "Restore .saferl/mlflow, or delete it and run: saferl publish"
            ) from error

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        return sqlite3.connect(self._uri, timeout=60, uri=True)


def results_of(workspace: Workspace) -> Results | OwnResults:
    database = own_database(workspace)
    return OwnResults(database) if database and database.exists() else Results(workspace)


def _row(run: str, params: dict[str, str], metrics: dict[str, float], tags: dict[str, str]) -> Row:
    return Row(run, params, metrics, tuple(tags.get(CHOSEN_TAG, "").split()))
