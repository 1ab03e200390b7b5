import csv
import importlib.util
import json
import os
import secrets
import signal
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from saferl_core.common.errors import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.evaluation.statistics import upper_bound
from saferl_core.evaluation.tables import write_csv
from saferl_core.sweeps.across_tasks import Table
from saferl_core.sweeps.cluster import Cluster
from saferl_core.sweeps.execution import Folders
from saferl_core.sweeps.figures import band_of, tradeoff
from saferl_core.sweeps.groups import group_by_settings, interval, select
from saferl_core.sweeps.markup import latex
from saferl_core.sweeps.plan import make_trials
from saferl_core.sweeps.sweep import TrialRun
from saferl_core.tracking.queries import Row
from tests.harness import SMALL_KILN, free_port

SWEEP = ["saferl", "sweep", "-S", "method=dea_rrl,sac", "-S", "iql.updates=0"]
# The `ray` command, except that it keeps 127.0.0.1 instead of swapping in the machine's address.
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER, services.resolve_ip_for_localhost = True, lambda host: host
main()
"""


@contextmanager
def two_ray_nodes(made):
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # short, for its socket names
        shared = [
            *("python", "-c", RAY_ON_LOOPBACK, "start"),
            "--block",
            "--num-cpus=1",
            "--node-ip-address=127.0.0.1",
            "--disable-usage-stats",
            "--object-store-memory=100000000",
        ]
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={scratch}"]
        made.variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # the same for its clients
        made.variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        nodes = []
        try:
            for role in (head, [f"--address=127.0.0.1:{port}"]):
                nodes.append(made.start(*shared, *role, TMPDIR=scratch, PYTHONUNBUFFERED="1"))
                said = ""
                while "Ray runtime started" not in said:
                    line = nodes[-1].stdout.readline()
                    assert line, said
                    said += line
            yield f"127.0.0.1:{port}", [psutil.Process(node.pid) for node in nodes]
        finally:
            for node in nodes:
                for process in [*psutil.Process(node.pid).children(recursive=True), node]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                node.wait()


def kill_a_busy_worker(nodes, sweep):
    while sweep.poll() is None:
        for process in [child for node in nodes for child in node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                if "A sweep's worker" in " ".join(process.cmdline()) and process.children():
                    for victim in [process.parent(), process, *process.children(recursive=True)]:
                        os.kill(victim.pid, signal.SIGKILL)
                    return True
        time.sleep(0.05)
    return False


def row(seed, failed=0, **params):
    defaults = {
        "method": "sac",
        "env.id": "Task",
        "env.violation_ends_episode": "True",
        "seed": str(seed),
    }
    return Row(
        "id", defaults | params, {"online.violating_episodes": failed, "online.episodes": 100}
    )


@pytest.mark.slow
def test_a_sweep_shares_stages_skips_finished_ones_and_gives_the_same_on_ray(project):
    local = project(SMALL_KILN, "local")
    output = local.run(*SWEEP)
    assert (output.count(": sample_offline"), output.count(": train_online")) == (
        2,
        2,
    )  # sac's samples nothing
    again = local.run(*SWEEP, "-S", "sac.critic_learning_rate=0.001,1e30", "-j", "2", fails=True)
    assert "2 of 4 trials failed" in again and "sample_offline" not in again
    assert "Trial method=sac sac.critic_learning_rate=1e+30: train_online failed" in again
    assert "0.001: train_online" not in again
    finished = [run for run in local.runs() if run.info.status == "FINISHED"]
    expected = {run.info.run_name: run.data.metrics for run in finished}
    assert len(expected) == 2 and len(local.runs()) == 4

    assert "dea_rrl" in local.run("saferl", "compare")
    rows = list(csv.DictReader((local.root / "comparison/table.csv").read_text().splitlines()))
    assert [row["failed_seeds"] for row in rows] == ["", "0", "", "0"]
    assert float(rows[2]["return"]) == expected["method=sac"]["online.return"]
    assert {file.name for file in (local.root / "comparison").iterdir()} >= {
        "table.md",
        "curves.png",
        "tradeoff.png",
    }

    remote = project(SMALL_KILN, "remote")
    with two_ray_nodes(remote) as (address, nodes):
        sweep = remote.start(*SWEEP, "--ray-address", address)
        assert kill_a_busy_worker(nodes, sweep), sweep.communicate()[0]
        output = sweep.communicate()[0]
        assert sweep.returncode == 0, output
    assert {run.info.run_name: run.data.metrics for run in remote.runs()} == expected


@pytest.mark.slow
def test_a_bad_trial_is_refused_before_any_work(project):
    made = project(SMALL_KILN)
    assert "Trial method=sak: method cannot be" in made.run(
        "saferl", "sweep", "-S", "method=sac,sak", fails=True
    )
    assert not (made.root / ".saferl").exists()


def test_only_runs_that_differ_in_nothing_but_the_seed_are_pooled(capsys):
    groups = group_by_settings(
        [row(0, 50, rate="1"), row(0, 1, rate="1"), row(1, 2, rate="1"), row(0, rate="2")]
    )
    assert [(group.label, len(group.rows)) for group in groups] == [
        ("sac rate=1", 2),
        ("sac rate=2", 1),
    ]
    assert groups[0].pooled_violations("online") == (0.015, upper_bound(3, 200))
    assert "1 older runs" in capsys.readouterr().err
    with pytest.raises(SaferlError, match="do not compare"):
        select([row(0), row(1, **{"env.violation_ends_episode": "False"})], [])


def test_episodes_that_go_on_are_plotted_by_their_cost_against_the_limit():
    params = {"env.violation_ends_episode": "False", "penalty.type": "cost_limit"}
    run = row(0, **params | {"penalty.cost_limit": "25.0"})
    run.metrics.update(
        {
            "online.return": 3,
            "online.cost": 7,
            "online.cost_limit": 25,
            "online.violation_rate": 0.5,
        }
    )
    ax = tradeoff(Table(group_by_settings([run]), "online"), "online").axes[0]
    assert ax.collections[0].get_offsets().tolist() == [[7, 3]]
    assert [25, 25] in [list(line.get_xdata()) for line in ax.lines]


def test_the_interquartile_mean_ignores_an_outlier():
    assert interval(np.array([0, 1, 2, 3, 4, 5, 6, 1000]), trim=0.25)[0] == 3.5


@pytest.mark.parametrize("trim", [0, 0.25])
@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_over_seeds_covers_the_truth(seeds, trim):
    found = [interval(run, trim) for run in np.random.default_rng(0).normal(size=(2000, seeds))]
    assert np.mean([low <= 0 <= high for _, low, high in found]) == pytest.approx(0.95, abs=0.035)


def test_runs_of_other_code_are_not_pooled_and_a_reverted_edit_hides_nothing():
    rows = [row(s, **{"made_by.code": code}) for s, code in [(0, "aa"), (1, "aa"), (1, "bb")]]
    assert [(group.label, len(group.rows)) for group in group_by_settings(rows)] == [
        ("sac (saferl, version 1)", 2),
        ("sac (saferl, version 2)", 1),
    ]


def test_users_text_is_not_a_formula_in_csv(tmp_path):
    write_csv(tmp_path / "table.csv", ["run", "return"], [["=SUM(A1)", -1.5]])
    assert (tmp_path / "table.csv").read_text() == "run,return\n'=SUM(A1),-1.5\n"


@pytest.mark.slow
def test_sigterm_ends_a_sweeps_stages_and_leaves_it_resumable(project):
    made = project(SMALL_KILN | {"sample.steps": 400_000, "runtime.checkpoint_seconds": 0.2})
    command = ["saferl", "sweep", "-S", "iql.updates=0"]
    sweep = made.start(*command)
    while not list(made.root.glob(".saferl/sweeps/work/*/.saferl/resume/*/*.checkpoint")):
        assert sweep.poll() is None, sweep.communicate()[0]
        time.sleep(0.05)
    family = psutil.Process(sweep.pid).children(recursive=True)
    sweep.terminate()
    assert "Stopped" in sweep.communicate()[0] and not psutil.wait_procs(family, 5)[1]
    (log,) = made.root.glob(".saferl/sweeps/work/*/log")
    assert "Run again to go on from here" in log.read_text()
    sweep = made.start(*command)
    while "resuming at" not in log.read_text():
        assert sweep.poll() is None, sweep.communicate()[0]
        time.sleep(0.05)
    sweep.terminate()
    sweep.communicate()


@pytest.mark.slow
@pytest.mark.guard
def test_a_trial_gives_what_dvc_gives_whatever_ran_before_it(project):
    made = project(SMALL_KILN | {"method": "sac", "iql.updates": 0, "seed": 1})
    pipeline = made.root / "dvc.yaml"
    command = "python -m stages.offline_iql"
    pipeline.write_text(
        pipeline.read_text().replace(command, f"touch {made.root}/ran && {command}")
    )
    made.run("saferl", "sweep", "-S", "seed=0,1", "-j", "1")
    assert (made.root / "ran").exists()
    swept = {run.info.run_name: run.data.metrics["online.return"] for run in made.runs()}
    made.run("dvc", "repro")
    figures = json.loads((made.root / "data/evaluate/metrics.json").read_text())
    assert swept["seed=1"] == figures["online"]["return"] != swept["seed=0"]


def test_a_ray_step_asks_for_a_gpu_and_a_client_address_for_its_extra(project, monkeypatch):
    monkeypatch.chdir(project(SMALL_KILN).root)
    trials = make_trials({"device": ["cpu", "cuda"]})
    assert [TrialRun.of(trial, Workspace.here()).next_step().gpus for trial in trials] == [0, 1]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "grpc" or None)
    with pytest.raises(SaferlError, match=r"ray\[client\]"):
        Cluster("ray://127.0.0.1:10001", Folders(Path(), Path()))


def test_a_band_is_students_interval_over_seeds():
    band = band_of([{1: 0.0, 2: 1.0}, {1: 2.0, 3: 6.0}])
    assert band.mean.tolist() == [1, 2.5] and band.high[0] == pytest.approx(1 + 12.706, abs=1e-3)


def test_users_text_is_not_a_command_in_latex():
    lines = latex(["run", "return"], [[r"a_b \input{x} 5%", "-1.50 [-2.00, 1.00]"]]).splitlines()
    assert lines[4] == r"a\_b \textbackslash{}input\{x\} 5\% & $-$1.50 {[}$-$2.00, 1.00{]} \\"


def test_other_episodes_for_one_agent_are_no_further_seed():
    rows = [
        row(seed, **{"evaluate.seed": str(tested)}) for seed, tested in [(0, 0), (1, 1), (0, 7)]
    ]
    groups = {group.label: len(group.rows) for group in group_by_settings(rows)}
    assert groups == {"sac evaluate.seed=7": 1, "sac evaluate.seed=auto": 2}
