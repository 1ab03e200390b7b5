"""The five stages from a script, with neither git nor DVC."""

import gc
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from saferl_core.api import SaferlError, load_agent, run
from saferl_core.config.reading import with_values
from saferl_core.datasets.replay import Replay
from tests.harness import ROOT, SMALL_KILN


@pytest.fixture(autouse=True)
def _a_folder_with_one_task(tmp_path, monkeypatch):
    (tmp_path / "tasks").mkdir()
    shutil.copy(ROOT / "tasks/kiln.py", tmp_path / "tasks")
    monkeypatch.chdir(tmp_path)


def small(changes=None):
    return with_values({}, SMALL_KILN | {"runtime.tracking": False} | (changes or {}))


def test_it_returns_the_metrics_of_the_stages_and_reruns_only_what_changed(tmp_path, capsys):
    def skipped(changes=None):
        capsys.readouterr()
        metrics = run(small(changes), "out")
        return capsys.readouterr().out.count("finished already"), metrics

    count, metrics = skipped()
    assert count == 0 and load_agent("out/data/train_online/agent.safetensors").shield
    assert skipped() == (5, metrics)
    count, more = skipped({"evaluate.episodes": 5})
    assert (count, more["online"]["episodes"]) == (4, 5)

    task = tmp_path / "tasks/kiln.py"
    task.write_text(task.read_text().replace("self.air / 85", "-7.0"))
    count, edited = skipped()
    assert count == 0 and edited["online"]["return"] == pytest.approx(
        -7 * edited["online"]["length"]
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "tasks"]


def test_no_replay_outlives_it():
    def replays():
        return sum(type(thing) is Replay for thing in gc.get_objects())

    gc.collect()
    before = replays()
    gc.disable()
    try:
        run(small({"method": "sac", "iql.updates": 0}), "out")
        assert replays() == before
    finally:
        gc.enable()


@pytest.mark.slow
def test_it_gives_what_the_stage_scripts_give_and_leaves_torch_alone(project):
    expected = project(SMALL_KILN | {"runtime.tracking": False}).run_here().metrics
    torch.set_num_threads(2)
    stream = torch.get_rng_state()
    assert run(small(), "out") == expected
    assert torch.get_num_threads() == 2 and torch.get_rng_state().equal(stream)


@pytest.mark.slow
def test_it_runs_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        metrics = pool.submit(run, small({"method": "sac", "iql.updates": 0}), "out").result()
    assert metrics["training"]["steps"] == 400


def test_it_raises_and_never_deletes_a_strangers_folder(tmp_path):
    with pytest.raises(SaferlError, match=r"Did you mean critic\.type"):
        run({"critic": {"typ": "iqn"}}, "out")
    (tmp_path / "data/evaluate").mkdir(parents=True)
    with pytest.raises(SaferlError, match="saferl did not make it"):
        run(small(), ".")
    assert (tmp_path / "data/evaluate").exists()
