"""The real DVC and the real MLflow, at a small budget."""

import os
import signal
import time
import urllib.request
from contextlib import suppress

import pytest

from saferl_core.common.records import STAGES
from tests.harness import SMALL_KILN, Project, free_port, stages_that_ran

FIGURES = {"return", "violation_rate", "violation_rate_upper95", "intervention_rate", "episodes"}


@pytest.mark.guard
def test_the_pipeline_reruns_what_changed_and_gives_each_experiment_a_row(project):
    made = project(SMALL_KILN | {"evaluate.report_episodes": 2})
    assert made.repro() == list(STAGES)
    assert made.repro() == []
    for group in ("online", "online_unshielded", "iql", "iql_unshielded", "recovery"):
        assert set(made.metrics[group]) >= FIGURES
    assert (made.metrics["online"]["episodes"], made.metrics["training"]["steps"]) == (4, 400)
    assert "online.return" in made.run("dvc", "metrics", "show")
    assert (made.root / "data/evaluate/report.html").read_text().count("data:image/png") == 3
    (row,) = made.runs()
    assert (row.data.params["critic.backup"], row.data.params["online.envs"]) == ("insample", "4")
    assert row.data.metrics["online.return"] == made.metrics["online"]["return"]
    assert row.data.metrics["total.violations"] == made.metrics["total"]["violations"] > 0
    assert {"train/violations", "pretrain/safety_critic_loss"} <= set(row.data.metrics)
    assert [run.info.status for run in made.runs("saferl-stages")] == ["FINISHED"] * 4

    made.commit()
    output = made.run("dvc", "exp", "run", "-n", "more", "-S", "evaluate.episodes=5")
    assert stages_that_ran(output) == ["evaluate"]
    rows = {run.info.run_name: run.data.metrics for run in made.runs()}
    assert len(rows) == 2 and rows["more"]["online.episodes"] == 5


@pytest.mark.slow
def test_temporary_experiments_edits_and_misspelt_sections(project):
    made = project(SMALL_KILN)
    made.repro()
    made.run("dvc", "plots", "show")
    made.commit()
    output = made.run("dvc", "exp", "run", "--temp", "-n", "longer", "-S", "online.steps=2400")
    assert stages_that_ran(output) == list(STAGES[2:])
    rows = {run.info.run_name: run for run in made.runs()}
    assert len(made.runs()) == 2 and rows["longer"].data.metrics["training.steps"] == 2400
    assert "pretrain/safety_critic_loss" in rows["longer"].data.metrics  # from a cached stage

    # Params that resolve to another experiment's still get a row, once.
    for _ in range(2):
        made.run("saferl", "publish", DVC_EXP_NAME="same-again")
    assert len(made.runs()) == 3

    with (made.root / "saferl_core/evaluation/plots.py").open("a") as code:
        code.write("# edited\n")
    assert made.repro() == ["evaluate"]
    with (made.root / "params.yaml").open("a") as params:
        params.write("critc: {type: iqn}\n")
    output = made.run("dvc", "repro", fails=True)
    assert "Did you mean critic.type?" in output and "Traceback" not in output


@pytest.mark.slow
def test_an_outage_costs_nothing_and_a_colleague_reruns_only_evaluate(project, tmp_path):
    made, port = project(SMALL_KILN), free_port()
    uri = f"http://127.0.0.1:{port}"
    assert "saferl publish" in made.run("dvc", "repro", MLFLOW_TRACKING_URI=uri)
    assert "does not answer" in made.run("saferl", "publish", fails=True, MLFLOW_TRACKING_URI=uri)
    store = [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        str(tmp_path / "artifacts"),
    ]
    server = made.start(
        "mlflow",
        "server",
        *store,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )
    try:
        made.run("dvc", "remote", "add", "-d", "shelf", str(tmp_path / "remote"))
        made.run("dvc", "push")
        made.commit()
        made.run("git", "clone", "-q", ".", str(tmp_path / "clone"))
        colleague = Project(tmp_path / "clone")
        colleague.run("dvc", "pull")
        colleague.set({"evaluate.episodes": 6, "runtime.tracking": False})
        assert colleague.repro() == ["evaluate"] and colleague.metrics["online"]["episodes"] == 6

        for _ in range(600):
            with suppress(OSError), urllib.request.urlopen(f"{uri}/health"):
                break
            time.sleep(0.1)
        assert "MLflow: 1." in made.run("saferl", "publish", MLFLOW_TRACKING_URI=uri)
        assert "MLflow: 0." in made.run("saferl", "publish", MLFLOW_TRACKING_URI=uri)
        (row,) = made.runs(uri=uri)
        assert row.data.metrics["online.return"] == made.metrics["online"]["return"]
        assert list((tmp_path / "artifacts").rglob("report.html"))
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.communicate()


@pytest.mark.slow
def test_a_kill_while_the_store_is_created_and_then_a_race_do_no_harm(project):
    made = project({})
    script = "from saferl_core.tracking.store import RESULTS, Store, Workspace\n"
    script += "s = Store(Workspace.here())\n"
    script += "s.client.set_terminated(s.begin(RESULTS, 'n', 'k', {}))"
    victim = made.start("python", "-c", script)
    while not list(made.root.glob(".saferl/mlflow/creating-*.db")):
        assert victim.poll() is None
        time.sleep(0.005)
    victim.kill()
    victim.communicate()
    for rival in [made.start("python", "-c", script) for _ in range(3)]:
        output = rival.communicate()[0]
        assert rival.returncode == 0, output
    assert [run.info.status for run in made.runs()] == ["FINISHED"] * 3


@pytest.mark.slow
def test_a_new_project_depends_on_the_installed_code(project, tmp_path):
    installed = project({})  # stands in for site-packages
    command = [
        "python",
        "-c",
        "from saferl_core.cli.main import main; main()",
        "init",
        "--no-install",
    ]
    installed.run(*command, str(tmp_path / "demo"))
    assert "not empty" in installed.run(*command, str(tmp_path), fails=True)
    demo = Project(tmp_path / "demo")
    assert demo.run("git", "status", "--porcelain") == ""
    demo.set({"env.id": "CartPole-v1", "method": "sac"})
    assert demo.repro("sample_offline") == ["sample_offline"]
    assert demo.repro("sample_offline") == []
    with (installed.root / "saferl_core/maths/risk.py").open("a") as code:
        code.write("# upgraded\n")
    assert demo.repro("sample_offline") == ["sample_offline"]
    report = demo.run("saferl", "doctor", fails=True)
    assert "PROBLEM  project: saferl_core links to another installation" in report
    assert "ok       safety-gymnasium" in report and "ok       tracking" in report
