import gc
import os
import sys

import numpy as np
import pytest
import torch

from benchmarks.faults import make_project, without_plots
from saferl_core.common.user_code import forget_user_code
from saferl_core.rollout import collector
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


def pytest_addoption(parser):
    parser.addoption("--reseed", type=int, default=0, help="try the tests on other random numbers")


def pytest_itemcollected(item):
    if item.get_closest_marker("guard"):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # every run ends with a collection, which would walk through all the libraries


@pytest.fixture(scope="session", autouse=True)
def _other_seeds(request):
    """Weights, draws and episodes all change, whichever seed a test names."""
    with pytest.MonkeyPatch.context() as patch:
        if shift := 1000 * request.config.getoption("reseed"):
            weights, draws = torch.manual_seed, np.random.default_rng
            episodes = collector.episode_seeds
            patch.setattr(torch, "manual_seed", lambda seed: weights(seed + shift))
            patch.setattr(collector, "episode_seeds", lambda seed, *a: episodes(seed + shift, *a))
            patch.setattr(
                np.random,
                "default_rng",
                lambda seed=None: draws(None if seed is None else np.add(seed, shift)),
            )
        yield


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


@pytest.fixture(autouse=True)
def _own_state(tmp_path_factory, monkeypatch):
    """Step logs and verdicts lie in the user's state folder, which no two tests may share."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session", autouse=True)
def _not_the_users_state(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("shared-state"))


@pytest.fixture
def no_plots():
    with without_plots():
        yield


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def project(tmp_path):
    return lambda values, name="project": Project(tmp_path / name, values)


@pytest.fixture
def in_a_rig(tmp_path, monkeypatch, no_plots):
    """In a folder with the mock machine as its task."""
    monkeypatch.chdir(tmp_path)
    make_project(tmp_path)
