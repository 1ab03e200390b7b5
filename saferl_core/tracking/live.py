"""One stage's own MLflow run, with its curves as they grow. Tracking never costs a run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from saferl_core.common.errors import one_line, warn
from saferl_core.common.files import atomic
from saferl_core.common.records import Point
from saferl_core.common.workspace import Workspace
from saferl_core.tracking.store import STAGE_RUNS, Store


def experiment_name() -> str | None:
    return os.environ.get("DVC_EXP_NAME")


class LiveRun:
    def __init__(
        self, workspace: Workspace, stage: str, key: str, params: Mapping[str, Any], enabled: bool
    ) -> None:
        self._workspace = workspace
        self._stage, self._key, self._params, self._enabled = stage, key, params, enabled
        self._store: Store | None = None
        self._run_id, self._logged_until = "", -1

    def start(self, resume: Path) -> None:
        """Begin a run, or go on with the one whose id is kept beside the checkpoints."""
        if not self._enabled:
            return
        with self._guard():
            store, note = Store(self._workspace), resume / "mlflow-run"
            earlier = note.read_text() if note.exists() else None
            same_key = store.runs(STAGE_RUNS, f"tags.`saferl.key` = '{self._key}'")
            if run := next((run for run in same_key if run.info.run_id == earlier), None):
                self._run_id = run.info.run_id
                self._logged_until = int(run.data.tags.get("saferl.step", -1))
                store.reopen(self._run_id)
            else:
                name = " ".join(filter(None, (experiment_name(), self._stage)))
                self._run_id = store.begin(STAGE_RUNS, name, self._key, self._params)
                with atomic(note) as partial:
                    partial.write_text(self._run_id)
            self._store = store

    def log(self, points: Sequence[Point]) -> None:
        fresh = [point for point in points if point["step"] > self._logged_until]
        if self._store and fresh:
            with self._guard():
                self._store.log_points(self._run_id, fresh)
                self._store.client.set_tag(self._run_id, "saferl.step", int(fresh[-1]["step"]))

    def finish(self, files: Sequence[Path]) -> None:
        if self._store:
            with self._guard():
                for file in files:
                    self._store.client.log_artifact(self._run_id, str(file))
                self._store.client.set_terminated(self._run_id)

    def abort(self, killed: bool) -> None:
        if self._store:
            with self._guard():
                self._store.client.set_terminated(self._run_id, "KILLED" if killed else "FAILED")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # network, database or disk: none may stop the training
            self._store = None
            warn(
                f"{self._stage} goes on without MLflow, and `saferl publish` can send the results "
                f"later. {one_line(error)}"
            )
