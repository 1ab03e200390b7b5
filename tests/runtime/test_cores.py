import operator
import os
import time
from functools import partial

import psutil
import pytest
import torch

from saferl_core.api import run
from saferl_core.common.errors import SaferlError
from saferl_core.config.reading import with_values
from saferl_core.runtime.background import Background
from tests.harness import SMALL_POINT, TINY_TWIN, online_job

TWIN = {"method": "twin_rrl", "online.envs": 8, "critic.twin.refits": [600]}
TWIN = SMALL_POINT | TINY_TWIN | TWIN | {"sample.steps": "auto", "online.refit_lag": 400}


@pytest.mark.guard
def test_one_core_and_two_give_the_same_bytes(tmp_path, monkeypatch):
    asked = {"evaluate.report_episodes": 2, "evaluate.reference_episodes": 0}
    asked |= {"env.max_episode_steps": 50, "runtime.tracking": False}
    outputs = []
    for cores in "12":
        monkeypatch.setenv("SAFERL_CORES", cores)
        run(with_values({}, TWIN | asked), tmp_path / cores)
        files = (file for file in (tmp_path / cores / "data").rglob("*") if file.is_file())
        outputs.append({file.relative_to(tmp_path / cores): file.read_bytes() for file in files})
    assert [name for name in outputs[0] if outputs[0][name] != outputs[1][name]] == []
    assert {"agent.safetensors", "thresholds.png"} <= {name.name for name in outputs[1]}


@pytest.mark.parametrize(("lag", "takes_over_at"), [(0, 600), (400, 1000), (10_000, 1304)])
def test_a_refitted_shield_takes_over_at_its_step_and_before_the_end(lag, takes_over_at):
    job = online_job(TWIN | {"online.refit_lag": lag})
    first = (weights := job.agent.safety.critic.net.last.weight).clone()
    while torch.equal(weights, first):
        job.advance()
    assert job.refitter.fitted_at == takes_over_at


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "message"),
    [
        (partial(operator.truediv, 1, 0), "ZeroDivisionError"),
        (partial(os._exit, 7), "died with status 7. Set SAFERL_CORES=1"),
    ],
)
def test_a_helper_that_fails_says_why(monkeypatch, work, message):
    monkeypatch.setenv("SAFERL_CORES", "2")
    with pytest.raises(SaferlError, match=message):
        Background(work, 0).result()


@pytest.mark.slow
def test_a_helper_whose_work_is_dropped_ends(monkeypatch):
    monkeypatch.setenv("SAFERL_CORES", "2")
    before = set(psutil.Process().children())
    background = Background(partial(time.sleep, 600), 0)
    (helper,) = set(psutil.Process().children()) - before
    del background
    assert not helper.is_running()
