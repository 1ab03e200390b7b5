"""Where runs are tracked: the project's own SQLite store, or MLFLOW_TRACKING_URI."""

import hashlib
import logging
import os
import socket
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import psutil
from filelock import FileLock

from saferl_core.common.errors import SaferlError, one_line, warn
from saferl_core.common.records import Point
from saferl_core.common.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

RESULTS, STAGE_RUNS = "saferl", "saferl-stages"  # the two MLflow experiments
CHOSEN_TAG = "saferl.chosen"
FAILED_TAG = "saferl.failed_in"
FILES_TAG = "saferl.files"  # the start of those that list the user's files and their hashes
KEY_TAG = "saferl.key"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    # By default a dead server blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
}
_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)
_SQLITE = "sqlite:///"
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # the UI then opens on the runs


def _database(workspace: Workspace) -> Path:
    return workspace.state / "mlflow" / "mlflow.db"


def own_database(workspace: Workspace) -> Path | None:
    return None if os.environ.get("MLFLOW_TRACKING_URI") else _database(workspace)


def _sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL  # slow to import

    return URL.create("sqlite", database=str(path)).render_as_string()


def _follow_a_move(database: Path) -> None:
    """The store names its artifacts by absolute paths, and MLflow has no way to change them."""
    here = (database.parent / "artifacts").as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE name = ?"
        (was,) = connection.execute(query, [RESULTS]).fetchone() or [here]
        moved = was != here and was.endswith("/mlflow/artifacts")
        for table, column in _ARTIFACT_COLUMNS if moved else ():
            connection.execute(
                f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [was, here]
            )


def tracking_uri(workspace: Workspace) -> str:
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return _sqlite_uri(_database(workspace))
    if uri.startswith(_SQLITE) and not Path(uri.removeprefix(_SQLITE)).is_absolute():
        # DVC runs an experiment in a folder that it then throws away.
        return _sqlite_uri(workspace.shared_state.parent / uri.removeprefix(_SQLITE))
    return uri


def experiment_names() -> dict[str, str]:
    """What the store calls each of our two experiments."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or RESULTS
    return {RESULTS: name, STAGE_RUNS: f"{name}-stages"}


def _client(uri: str) -> "MlflowClient":
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient  # slow to import, and it reads those variables

    for noisy in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    return MlflowClient(uri, registry_uri=uri)


def _create_database(path: Path) -> None:
    """Under another name first, so that a kill or a rival never meets a half-made store."""
    for leftover in path.parent.glob("creating-*"):
        leftover.unlink()
    partial = path.with_name(f"creating-{os.getpid()}.db")
    client = _client(_sqlite_uri(partial))
    for name in (RESULTS, STAGE_RUNS):
        # Without a location, artifacts would be pinned to an experiment's temporary folder.
        client.create_experiment(name, (path.parent / "artifacts").as_uri(), _KIND)
    partial.rename(path)


class Store:
    def __init__(self, workspace: Workspace) -> None:
        self.uri, self._is_ours = tracking_uri(workspace), own_database(workspace) is not None
        self.workspace = workspace
        self.lock = FileLock(workspace.state / "locks" / "mlflow")
        try:
            with self.lock:
                if database := own_database(workspace):
                    database.parent.mkdir(exist_ok=True)
                    (_follow_a_move if database.exists() else _create_database)(database)
                self.client = _client(self.uri)
                names = experiment_names()
                self.experiments = {ours: self._experiment(name) for ours, name in names.items()}
                if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
                    self.experiments[RESULTS] = self.client.get_experiment(given).experiment_id
        except Exception as error:  # each kind of store fails in its own way
            raise SaferlError(
                f"MLflow's store does not answer ({one_line(error, 120)}). Start the server, or "
                "correct or unset MLFLOW_TRACKING_URI."
            ) from error
        self._mark_dead_runs()

    def runs(self, experiment: str, condition: str = "") -> list[Any]:
        found: list[Any] = []
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiments[experiment]], condition, page_token=token
            )
            found += page
            if not (token := page.token):
                return found

    def begin(
        self,
        experiment: str,
        name: str,
        key: str,
        params: Mapping[str, Any],
        seconds_ago: float = 0.0,
    ) -> str:
        from mlflow.entities import Param

        tags = {KEY_TAG: key, "saferl.owner": _owner(os.getpid())}
        began = int(1000 * (time.time() - seconds_ago))
        run = self.client.create_run(self.experiments[experiment], began, tags=tags, run_name=name)
        run_id: str = run.info.run_id
        self.client.log_batch(run_id, params=[Param(k, str(v)[:6000]) for k, v in params.items()])
        return run_id

    def reopen(self, run_id: str) -> None:
        self.client.set_tag(run_id, "saferl.owner", _owner(os.getpid()))
        self.client.update_run(run_id, status="RUNNING")

    def log_points(self, run_id: str, points: Iterable[Point], prefix: str = "") -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = (
            Metric(prefix + _metric_name(name), value, now, int(point["step"]))
            for point in points
            for name, value in point.items()
            if name != "step"
        )
        while batch := list(islice(metrics, 1000)):
            self.client.log_batch(run_id, metrics=batch)

    def _experiment(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":  # its name stays taken
            warn(f"The MLflow experiment {name} was deleted. It is restored, to take new runs.")
            self.client.restore_experiment(found.experiment_id)
        if found:
            return str(found.experiment_id)
        artifacts = None
        if self.uri.startswith(_SQLITE):  # or they would lie in the working directory
            database = Path(unquote(self.uri.removeprefix(_SQLITE)))
            artifacts = (database.parent / ("artifacts" if self._is_ours else "mlruns")).as_uri()
        return str(self.client.create_experiment(name, artifacts, _KIND))

    def _mark_dead_runs(self) -> None:
        """A process killed outright cannot say so, and its run would stay RUNNING for ever."""
        for experiment in self.experiments:
            for run in self.runs(experiment, "attributes.status = 'RUNNING'"):
                owner = run.data.tags.get("saferl.owner", "")
                if owner.startswith(f"{socket.gethostname()} ") and (
                    owner != _owner(int(owner.split()[1]))
                ):
                    self.client.set_terminated(run.info.run_id, "KILLED")


def _owner(pid: int) -> str:
    try:
        process = psutil.Process(pid)
        alive = process.status() != psutil.STATUS_ZOMBIE
        return f"{socket.gethostname()} {pid} {process.create_time():.0f}" if alive else "nobody"
    except psutil.NoSuchProcess:
        return "nobody"


def _metric_name(name: str) -> str:
    """Users' names may hold characters that MLflow refuses. A hash keeps them apart."""
    allowed = "".join(c if c.isalnum() or c in "_-." else "_" for c in name)[:200]
    return name if allowed == name else f"{allowed}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
