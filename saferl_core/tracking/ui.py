"""The MLflow UI, on the right store and without the parts that make it slow to start."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser

from saferl_core.common.errors import SaferlError, handling
from saferl_core.common.secrets import without_passwords
from saferl_core.tracking.results import HEADLINES
from saferl_core.tracking.store import QUIET, RESULTS, Store

_HOST = "127.0.0.1"


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _runs_page(store: Store) -> str:
    """Saves a view of the figures that tell which run is safer, and returns its route."""
    shown = ("method", "plugin.name", "env.id", "critic.type", "seed")
    columns = [
        *(f"params.`{name}`" for name in shown),
        *(f"metrics.`{name}`" for name in HEADLINES),
    ]
    view = {
        "selectedColumns": columns,
        "orderByKey": "metrics.`at_most`",
        "orderByAsc": True,
    }
    experiment = store.experiments[RESULTS]
    store.client.set_experiment_tag(experiment, "mlflow.sharedViewState.safety", json.dumps(view))
    return (
        f"/#/experiments/{experiment}/runs?viewStateShareKey=safety&workflowType=machine_learning"
    )


def show(store: Store, port: int, browser: bool) -> None:
    route, uri = _runs_page(store), store.uri
    if uri.startswith("http"):
        return _announce(uri.rstrip("/") + route, browser)
    if _listening(port):
        raise SaferlError(f"Port {port} is in use. Choose another with --port.")
    options = ["--host", _HOST, "--port", str(port), "--workers", "1"]
    store_variable = {"MLFLOW_BACKEND_STORE_URI": uri}  # any user could read it on a command line
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            *options,
            "--uvicorn-opts",
            "--log-level warning",
        ],
        env=QUIET
        | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        | dict(os.environ)
        | store_variable,
        start_new_session=True,
    ) as server:
        try:
            with handling([signal.SIGHUP], signal.default_int_handler):  # its terminal has closed
                _serve(server, port, f"http://{_HOST}:{port}{route}", browser)
        except KeyboardInterrupt:
            os.killpg(server.pid, signal.SIGTERM)
    return None


def _serve(server: subprocess.Popen, port: int, page: str, browser: bool) -> None:
    while server.poll() is None and not _listening(port):
        time.sleep(0.2)
    if server.poll() is None:
        _announce(page, browser)
    if server.wait():
        raise SaferlError("The MLflow server stopped, for the reason above.")


def _announce(page: str, browser: bool) -> None:
    print(f"The runs are at {without_passwords(page)}", flush=True)
    if browser:
        webbrowser.open(page)
