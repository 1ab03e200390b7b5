"""An exported policy as an MLflow model."""

import os
import warnings
from importlib.metadata import version
from pathlib import Path

from saferl_core.tracking.store import KEY_TAG, STAGE_RUNS, Store


def log_policy(store: Store, onnx_file: Path, register_as: str | None) -> str:
    """Returns the model's URI."""
    import mlflow  # after Store, which silences its telemetry

    mlflow.set_tracking_uri(store.uri)
    mlflow.set_registry_uri(os.environ.get("MLFLOW_REGISTRY_URI") or store.uri)
    experiment = store.experiments[STAGE_RUNS]
    with (
        mlflow.start_run(experiment_id=experiment, run_name="export", tags={KEY_TAG: "export"}),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # it asks for type hints
    ):
        model = mlflow.pyfunc.log_model(
            name="policy",
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"policy": str(onnx_file)},
            pip_requirements=[f"{name}=={version(name)}" for name in ("numpy", "onnxruntime")],
            registered_model_name=register_as,
        )
    return str(model.model_uri)
