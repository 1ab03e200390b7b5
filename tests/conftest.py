import os
import sys

import pytest

from benchmarks.faults import without_plots
from saferl_core.common.user_code import forget_user_code
from saferl_core.runtime.process import prepared
from tests.harness import Project

for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_EXP_NAME"):
    os.environ.pop(name, None)
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DVC_NO_ANALYTICS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@pytest.fixture(autouse=True)
def _fresh_process():
    path = list(sys.path)
    with prepared(0):
        yield
    sys.path[:] = path
    forget_user_code()


@pytest.fixture(autouse=True)
def _own_core(request, monkeypatch):
    """Quick tests run two at a time, so a helper process would only add its imports."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("SAFERL_CORES", "1")


@pytest.fixture
def no_plots():
    with without_plots():
        yield


@pytest.fixture
def project(tmp_path):
    return lambda values, name="project": Project(tmp_path / name, values)
