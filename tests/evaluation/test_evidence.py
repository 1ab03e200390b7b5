"""Certificates, calibration, shifts, verdicts, and the shield alone."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from saferl_core.agent.standing import agent_hash
from saferl_core.agent.storage import save_agent
from saferl_core.api import SaferlError, load_agent, load_shield
from saferl_core.common.opened_files import FileLog
from saferl_core.common.settings import episodes_needed
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.workspace import Workspace
from saferl_core.deployment.onnx_export import export_onnx
from saferl_core.evaluation.calibration import Trial, passing
from saferl_core.evaluation.recorder import shield_was
from saferl_core.evaluation.sensitivity import begin_sensitivity
from saferl_core.evaluation.statistics import upper_bound
from saferl_core.evaluation.trials import Bench, deployed
from saferl_core.runtime.blocks import BlockCache
from saferl_core.runtime.store import ResultStore
from tests.budgets import TINY
from tests.harness import cli, online_job, settle, toy
from tests.twins import BOUNDED_TWIN, BRIEF_CRITIC, FAULTY

LEDGE = toy("Ledge") | {
    "sample.steps": 2000,
    "pretrain.updates": 250,
    "critic.width": 32,
    "critic.learning_rate": 0.01,
    "online.steps": 400,
    "online.evaluations": 0,
    "sac.width": 16,
    "sac.actor_learning_rate": 0.01,
    "iql.updates": 0,
    "evaluate.video_episodes": 0,
    "runtime.tracking": False,
}


@pytest.mark.parametrize(("risk", "needed"), [(0.01, 299), (0.001, 2995)])
def test_the_episodes_that_a_certificate_needs(risk, needed):
    assert episodes_needed(risk) == needed
    assert upper_bound(0, needed) <= risk < upper_bound(0, needed - 1)


def test_calibration_exceeds_its_target_in_at_most_a_twentieth_of_trials():
    """Risk is not monotone here, and the richest thresholds lie just beyond the target."""
    risks, rng = (
        {0.1: 0.002, 0.2: 0.02, 0.3: 0.01, 0.4: 0.0505, 0.5: 0.051, 0.6: 0.052},
        np.random.default_rng(0),
    )

    def test(threshold):
        return Trial(threshold, rng.binomial(400, risks[threshold]), 400, threshold)

    chosen = [max(t.threshold for t in passing(list(risks), test, 0.05)) for _ in range(1000)]
    assert np.mean([risks[threshold] > 0.05 for threshold in chosen]) < 0.05 + 0.014
    assert chosen.count(0.3) > 800


@pytest.mark.slow
def test_a_calibrated_agent_is_certified_shifted_and_exported_with_its_certificate(
    project, capsys, monkeypatch
):
    asked = {"shield.target_risk": 0.05, "evaluate.max_risk": 0.05, "evaluate.episodes": 200}
    asked["evaluate.shifts"] = {"noisy": {"action_noise": 1.0}}
    metrics = (made := project(LEDGE | asked).run_here()).metrics
    agent, shield = (
        load_agent(made.root / f"data/train_online/{n}.safetensors") for n in ("agent", "shield")
    )
    assert metrics["training"]["calibration_passed"]
    assert (
        agent.shield.threshold
        == shield.shield.threshold
        == metrics["training"]["calibrated_threshold"]
    )
    assert metrics["total"]["steps"] >= 2000 + 400 + 2 * 59
    certificate = metrics["certificate"]["online"]
    assert certificate["passed"] and certificate["agent_hash"] == agent_hash(agent)
    assert metrics["shifts"]["noisy"]["violation_rate"] > 0.1
    assert "online: NOT FIT to use, as it crashes in other conditions" in capsys.readouterr().out

    made.set({"evaluate.max_risk": 0.01, "evaluate.shifts": {}})
    assert not made.run_here(["evaluate"]).metrics["certificate"]["online"]["passed"]
    assert "needs 299 episodes" in capsys.readouterr().out
    monkeypatch.chdir(made.root)
    assert "NOT SHOWN to be fit" in cli("export")
    stamped = {entry.key: entry.value for entry in onnx.load("policy.onnx").metadata_props}
    assert json.loads(stamped["saferl.certificate"]) == made.metrics["certificate"]["online"]


def test_an_unshielded_agent_fails_with_a_plain_verdict_and_its_last_steps(project, capsys):
    values = toy("CrashesAt") | {"env.kwargs": {"step": 99}, "method": "sac"}
    values |= {"env.limits": {"<age>": {"entry": 0, "high": 3.5}}, "evaluate.max_risk": 0.01}
    made = project(LEDGE | values | {"online.steps": 20, "evaluate.episodes": 4}).run_here()
    assert not made.metrics["certificate"]["online"]["passed"]
    assert made.metrics["online"]["limits"] == {"<age>": {"violations": 4, "least_margin": -0.5}}
    last = capsys.readouterr().out.splitlines()[-2]
    assert "online: NOT FIT to use" in last and "4 of 4 episodes had a violation, of <age>" in last
    page = (made.root / "data/evaluate/report.html").read_text()
    assert "the shield was absent" in page and "&lt;age&gt;" in page and "<age>" not in page


@pytest.mark.parametrize(
    ("acted", "was"), [([1, 0, 0, 0], "blind"), ([0, 0, 1], "late"), ([0, 1, 1, 1], "overpowered")]
)
def test_why_a_shield_failed(acted, was):
    assert shield_was(np.array(acted, bool)) == was


def test_a_misspelt_shift_is_refused():
    with pytest.raises(SaferlError, match=r"Did you mean evaluate\.shifts\.late\.delay"):
        settle({"evaluate.shifts": {"late": {"dely": 1}}})


@pytest.mark.parametrize(
    "values",
    [
        toy("Cart") | BOUNDED_TWIN,
        pytest.param(
            toy("DiscreteLedge") | BRIEF_CRITIC | {"method": "sqrl"}, marks=pytest.mark.slow
        ),
    ],
    ids=["twin", "discrete filter"],
)
def test_the_exported_shield_equals_the_python_one_or_fails_safe(tmp_path, values):
    rng, agent = np.random.default_rng(0), online_job(values).agent
    obs, action = (
        np.float32(rng.normal(size=(10_000, agent.task.obs_size))),
        np.float32(rng.normal(size=(10_000, 1))),
    )
    save_agent(agent, path := tmp_path / "agent")
    agent.shield.threshold = np.median(load_shield(path, unfit=True).risk(obs, action))
    save_agent(agent, path)
    shield = load_shield(path, unfit=True)
    export_onnx(shield, tmp_path / "shield.onnx")
    session, ours = (
        onnxruntime.InferenceSession(tmp_path / "shield.onnx"),
        shield.filter(obs, action),
    )
    clear = np.abs(ours.risk - agent.shield.threshold) > 1e-5
    assert 4000 < ours.intervened[clear].sum() < 6000
    for mine, theirs in zip(ours, session.run(None, {"obs": obs, "action": action}), strict=True):
        np.testing.assert_allclose(theirs[clear].astype(float), mine[clear], atol=1e-4)
    assert shield.filter(obs[0], action[0, 0]).risk == pytest.approx(ours.risk[0], abs=1e-6)
    executed, risk, intervened = session.run(
        None, {"obs": obs[:5], "action": np.float32(FAULTY)[:, None]}
    )
    assert (risk == 1).all() and intervened.all() and (np.abs(executed) <= 2).all()


def test_the_threshold_curve_meets_no_test_episode(monkeypatch, tmp_path):
    values = toy("Ledge") | TINY | {"evaluate.report_episodes": 3}
    (params, task), agent, seen = settle(values), online_job(values).agent, []
    monkeypatch.setattr(StepCounter, "witness", lambda _, table: seen.append(set(table.obs[:, 0])))
    bench = Bench(task, params.env, params.evaluate, 0, 0, StepCounter())
    bench.play(bench.envs(3), deployed(agent), 3)
    tested, seen[:] = seen[0], []
    store, log = ResultStore(Workspace.at(tmp_path)), FileLog(tmp_path / "log")
    begin_sensitivity(bench, agent, BlockCache(store, "key", "machine", log, set()))()
    assert len(tested | seen[0]) == 6
