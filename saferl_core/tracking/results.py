"""The one row that each experiment gets, built from the stages' records."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from saferl_core.common.errors import one_line, warn
from saferl_core.common.hashing import digest
from saferl_core.common.records import STAGES, Record, read_record
from saferl_core.common.secrets import masked_params
from saferl_core.common.workspace import Workspace
from saferl_core.tracking.live import experiment_name
from saferl_core.tracking.store import CHOSEN_TAG, FAILED_TAG, FILES_TAG, KEY_TAG, RESULTS, Store

_CURVE_PREFIXES = dict(zip(STAGES, ("sample", "pretrain", "train", "train_iql"), strict=False))
# The UI cuts a long heading short, so the figures that it opens with also have short names.
HEADLINES = {
    "return": "online.return",
    "cost": "online.cost",
    "crash_rate": "online.violation_rate",
    "at_most": "online.violation_rate_upper95",
    "learning_crashes": "total.violations",
}
_JUDGED_COPIES = {
    "train_online/agent.safetensors": "online.safetensors",
    "train_online/shield.safetensors": "shield.safetensors",
    "offline_iql/agent.safetensors": "iql.safetensors",
}
_TAG_FILES = 250  # in one tag, which some servers limit to 5,000 characters
_BULK = shutil.ignore_patterns("*.parquet", "*.npz", "checkpoints")


def _merged_params(records: list[Record]) -> dict[str, Any]:
    """What each stage really used. After `exp run -s`, that may not be what params.yaml says."""
    params: dict[str, Any] = {}
    for record in records:
        for key, value in masked_params(record.params).items():
            params[key if params.get(key, value) == value else f"{record.stage}/{key}"] = value
    for name in records[-1].made_by:
        hashes = "".join(record.made_by.get(name, "") for record in records)
        params[f"made_by.{name}"] = hashlib.sha256(hashes.encode()).hexdigest()[:8]
    return params


def _numbers(figures: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif value == "twin":
            yield f"{prefix}in_twin", 1.0
        elif isinstance(value, int | float):
            yield prefix + name, float(value)


def publish(store: Store, data: Path, name: str | None = None) -> bool:
    """Send the results under `data`. False if the store has them already."""
    records = [read_record(stage, data) for stage in STAGES]
    key = _row_key(records[-1])
    metrics = json.loads((data / "evaluate" / "metrics.json").read_bytes())
    with store.lock:
        same = store.runs(RESULTS, f"tags.`{KEY_TAG}` = '{key}' and attributes.status = 'FINISHED'")
        # A DVC experiment gets its own row even if its `auto` values resolve to another's.
        if any(experiment_name() in (None, run.info.run_name) for run in same):
            return False
        run_id = _begin_row(store, records, key, name)
        final = dict(_numbers(metrics))
        final |= {short: final[long] for short, long in HEADLINES.items() if long in final}
        for agent, certificate in metrics.get("certificate", {}).items():
            store.client.set_tag(run_id, f"certificate.{agent}", json.dumps(certificate))
        store.log_points(run_id, [{"step": 0, **final}])
        for record in records[:-1]:
            store.log_points(run_id, record.curve, f"{_CURVE_PREFIXES[record.stage]}/")
        _log_models(store, run_id, data)
        for output in sorted((data / "evaluate").iterdir()):
            if output.is_file():
                store.client.log_artifact(run_id, str(output))
            elif output.name not in ("models", ".new"):
                store.client.log_artifacts(run_id, str(output), output.name)
        store.client.set_terminated(run_id)
    return True


def _row_key(evaluated: Record) -> str:
    """The same inputs give another row if a file that the task opened has changed."""
    return digest([evaluated.key, evaluated.files]) if evaluated.outputs else evaluated.key


def _begin_row(store: Store, records: list[Record], key: str, name: str | None) -> str:
    params = _merged_params(records)
    called = params.get("plugin.name") or params["method"]
    name = name or experiment_name() or f"{called}-seed{params['seed']}"
    seconds = sum(store.workspace.seconds_spent(record.key) for record in records)
    run_id = store.begin(RESULTS, name, key, params, seconds)
    store.client.set_tag(run_id, CHOSEN_TAG, " ".join(records[-1].summary.get("chosen", ())))
    files = {name: found for record in records for name, found in record.files.items()}
    pairs = [f"{digest(name)[:8]}:{found[:8]}" for name, found in sorted(files.items())]
    for first in range(0, len(pairs), _TAG_FILES):
        store.client.set_tag(run_id, f"{FILES_TAG}.{first}", " ".join(pairs[first:][:_TAG_FILES]))
    return run_id


def _log_models(store: Store, run_id: str, data: Path) -> None:
    """Where the evaluation has a copy that carries its verdict, that takes a model's place."""
    for stage in STAGES[:-1]:
        for model in sorted((data / stage).glob("*.safetensors")):
            judged = data / "evaluate/models" / _JUDGED_COPIES.get(f"{stage}/{model.name}", "none")
            with TemporaryDirectory() as folder:
                copy = shutil.copy(judged if judged.exists() else model, Path(folder, model.name))
                store.client.log_artifact(run_id, str(copy), f"models/{stage}")


def publish_failure(
    workspace: Workspace, records: list[Record], stage: str, name: str | None
) -> None:
    """`records` are those that the run would have left."""
    try:
        store = Store(workspace)
        run_id = _begin_row(store, records, "failed", name)
        store.client.set_tag(run_id, FAILED_TAG, stage)
        store.client.set_terminated(run_id, "FAILED")
    except Exception as error:  # network, database or disk: none may hide the run's own error
        warn(f"MLflow could not be told that this run failed. {one_line(error)}")


def publish_or_keep(workspace: Workspace, name: str | None) -> None:
    """If MLflow fails, keep what the row needs: an experiment's folder may soon be gone."""
    data = workspace.data
    try:
        publish(Store(workspace), data, name)
    except Exception as error:  # network, database or disk: none may cost the results
        kept = workspace.state / "outbox" / read_record("evaluate", data).key
        for stage in STAGES:
            shutil.copytree(data / stage, kept / stage, ignore=_BULK, dirs_exist_ok=True)
        (kept / "name").write_text(name or "", "utf-8")
        warn(f"The results are kept for `saferl publish`. {one_line(error)}")


def publish_waiting(workspace: Workspace) -> int:
    """Send kept results, then the workspace's. Returns how many rows were new."""
    store, sent = Store(workspace), 0
    for note in sorted((workspace.state / "outbox").glob("*/name")):
        sent += publish(store, note.parent, note.read_text("utf-8") or None)
        shutil.rmtree(note.parent)
    if workspace.has_finished("evaluate"):
        sent += publish(store, workspace.data)
    return sent
