"""The one row that each experiment gets, built from the stages' records."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from saferl_core.common.errors import one_line, warn
from saferl_core.common.records import STAGES, Record, read_record
from saferl_core.common.secrets import masked_params
from saferl_core.common.workspace import Workspace
from saferl_core.tracking.live import experiment_name
from saferl_core.tracking.store import CHOSEN_TAG, KEY_TAG, RESULTS, Store

_CURVE_PREFIXES = dict(zip(STAGES, ("sample", "pretrain", "train", "train_iql"), strict=False))
# The UI cuts a long heading short, so the figures that it opens with also have short names.
HEADLINES = {
    "return": "online.return",
    "cost": "online.cost",
    "crash_rate": "online.violation_rate",
    "at_most": "online.violation_rate_upper95",
    "learning_crashes": "total.violations",
}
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
    params, key = _merged_params(records), records[-1].key
    metrics = json.loads((data / "evaluate" / "metrics.json").read_bytes())
    with store.lock:
        same = store.runs(RESULTS, f"tags.`{KEY_TAG}` = '{key}' and attributes.status = 'FINISHED'")
        # A DVC experiment gets its own row even if its `auto` values resolve to another's.
        if any(experiment_name() in (None, run.info.run_name) for run in same):
            return False
        called = params.get("plugin.name") or params["method"]
        name = name or experiment_name() or f"{called}-seed{params['seed']}"
        run_id = store.begin(RESULTS, name, key, params)
        final = dict(_numbers(metrics))
        final |= {short: final[long] for short, long in HEADLINES.items() if long in final}
        store.client.set_tag(run_id, CHOSEN_TAG, " ".join(records[-1].summary.get("chosen", ())))
        for agent, certificate in metrics.get("certificate", {}).items():
            store.client.set_tag(run_id, f"certificate.{agent}", json.dumps(certificate))
        store.log_points(run_id, [{"step": 0, **final}])
        for record in records[:-1]:
            store.log_points(run_id, record.curve, f"{_CURVE_PREFIXES[record.stage]}/")
            for model in sorted((data / record.stage).glob("*.safetensors")):
                store.client.log_artifact(run_id, str(model), f"models/{record.stage}")
        store.client.log_artifacts(run_id, str(data / "evaluate"))
        store.client.set_terminated(run_id)
    return True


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
