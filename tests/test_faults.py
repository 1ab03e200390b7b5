"""Ordinary tasks and projects either work, or get one line with the cause and the cure."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from saferl_core.api import SaferlError, Sampler, load_agent, make_env, run
from saferl_core.common.tally import Tally
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import parse, with_values
from saferl_core.envs.safety_gym import compat
from saferl_core.evaluation.pieces import Pieces
from saferl_core.evaluation.sensitivity import begin_sensitivity
from saferl_core.evaluation.trials import Bench, deployed
from saferl_core.jobs import definition, sample_offline
from saferl_core.jobs.freshness import require_fresh
from saferl_core.project.doctor import _project, _rendering, _safety_gymnasium
from saferl_core.project.scaffold import init_project
from saferl_core.project.task_check import check_task
from saferl_core.tracking.results import publish
from saferl_core.tracking.store import RESULTS, Store
from tests.harness import ROOT, SMALL, SMALL_KILN, assert_same_rows, online_job, settle, toy

OFFLINE = {"runtime.tracking": False}
TINY = (
    SMALL
    | OFFLINE
    | {"sample.steps": 300, "online.steps": 40, "pretrain.updates": 2, "iql.updates": 0}
)


def sampler(name, **options):
    return Sampler(f"tests.toys:{name}", source=str(ROOT / "tests"), **options)


def odd(oddity):
    return toy("Odd") | {"env.kwargs": {"oddity": oddity}, "env.step_seconds": 0.2}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (odd("no seed"), r"has no reset that takes a seed.*return \(obs, info\)"),
        (odd("bare reset"), r"reset returned array.*return \(obs, info\)"),
        (odd("no info"), "returned None as its info"),
        (odd("exit"), "called exit"),
        (odd("hang"), "took over 0.2 seconds.*env.step_seconds"),
        (odd("foreign space"), "not from gymnasium"),
        ({"env.id": "Hopper-v3"}, "Gymnasium cannot make Hopper-v3"),
        (toy("Odd") | {"env.cost_key": "margin"}, "positive on every step"),
        (toy("SpacesOnly") | {"env.bounds": [[0, None, 85]]}, "has no reset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_stage_and_the_doctor_name_what_is_wrong_with_a_task(tmp_path, values, message):
    for attempt in (
        lambda: run(with_values({}, TINY | values), tmp_path),
        lambda: check_task(parse(with_values({}, values)).env),
    ):
        with pytest.raises(SaferlError, match=message) as caught:
            attempt()
        assert "\n" not in str(caught.value)


def test_the_doctor_finds_a_task_that_ignores_its_seed_and_never_steps_a_machine(tmp_path):
    with pytest.raises(SaferlError, match="two different runs for one seed"):
        check_task(parse(with_values({}, toy("Restless"))).env)
    real = {
        "env.real": True,
        "env.bounds": [[0, -2, 1]],
        "env.kwargs": {"books": str(tmp_path / "b")},
    }
    assert "no step was taken" in check_task(parse(with_values({}, toy("Machine") | real)).env)
    assert (tmp_path / "b").read_text().split() == ["open", "close"]


@pytest.mark.slow
def test_a_task_may_change_directory_lack_a_render_mode_and_name_its_info_freely(tmp_path, capsys):
    values = odd("chdir") | {"env.id": "tests.toys:Odd-v0", "evaluate.video_episodes": 1}
    here = Path.cwd()
    run(with_values({}, TINY | values | {"evaluate.info_keys": ["a b", "a_b"]}), tmp_path)
    assert Path.cwd() == here and "needs a render()" in capsys.readouterr().err

    # The project is then moved, to a name that a URL would misread, and loses an experiment.
    store = Store(Workspace.at(first := tmp_path / "first"))
    store.client.delete_experiment(store.experiments[RESULTS])
    store = Store(Workspace.at(moved := first.rename(tmp_path / "what? 100%25")))
    assert publish(store, tmp_path / "data") and not first.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".saferl", "data", moved.name]
    (row,) = store.runs(RESULTS)
    assert list(moved.rglob("report.html")) and row.data.params["device"] == "cpu"
    assert sorted(v for k, v in row.data.metrics.items() if k.startswith("online.info_a")) == [1, 2]


def test_a_task_that_only_declares_its_spaces_learns_from_rows_beyond_its_bounds(tmp_path):
    rows = "".join(f"{80 + step},20,5,1,0\n" for step in range(10))
    (log := tmp_path / "hot.csv").write_text(f"obs_0,obs_1,action_0,reward,cost\n{rows}")
    values = {"env.bounds": [[0, None, 85]], "sample.files": str(log), "sample.steps": 0}
    values |= {"online.steps": 0, "evaluate.episodes": 0}
    metrics = run(with_values({}, TINY | toy("SpacesOnly") | values), tmp_path)
    assert metrics["offline_data"]["violations"] == 4 and metrics["total"]["steps"] == 0


def test_bounds_add_to_the_tasks_own_cost_unless_told_otherwise():
    def violated(**rule):
        with sampler("Odd", bounds=[[0, -0.5, None]], **rule) as source:
            return source.steps(
                lambda view: [[[-0.9, 0.9, 0][len(seen) % 3]], seen.append(0)][0], 3
            )

    seen = []
    assert violated().violated.tolist() == [True, True, False]
    assert violated(violation="bounds").violated.tolist() == [True, False, False]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("task_id", ["SafetyPointGoal1-v0", "CartPole-v1", "kiln:Kiln"])
def test_make_env_passes_gymnasiums_own_check(task_id):
    env = make_env(task_id)
    check_env(env)
    assert env.observation_space.contains(env.reset(seed=0)[0])


def test_global_generators_and_a_stochastic_agent_repeat_and_are_left_alone():
    def rows(name, policy, envs):
        with sampler(name, envs=envs, episode_limit=3) as source:
            return source.episodes(policy, 4).transitions

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    alone, together = (rows("GlobalDice", None, envs).next_obs for envs in (1, 3))
    assert len(np.unique(alone)) == 12 and (alone == together).all()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    agent = online_job(toy("Toy") | {"method": "sac"}).agent
    assert_same_rows(rows("Toy", agent, 2), rows("Toy", agent, 2))


def test_export_refuses_a_stale_agent(project, monkeypatch):
    made = project(SMALL_KILN | TINY).run_here()
    monkeypatch.chdir(made.root)

    def check():
        require_fresh(Workspace.here(), "train_online")

    made.set({"evaluate.episodes": 9})
    check()
    made.set({"pretrain.updates": 3})
    with pytest.raises(SaferlError, match=r"pretrain\.updates 2, but it is now 3.*--agent data/"):
        check()
    made.run_here(["pretrain_critic_recovery"])
    with pytest.raises(SaferlError, match="has run again since train_online did"):
        check()
    shutil.rmtree("data/pretrain_critic_recovery")
    with pytest.raises(SaferlError, match="has not finished"):
        check()


def test_a_model_of_another_variant_warns_and_a_flipped_byte_is_refused(tmp_path, capsys):
    run(with_values({}, TINY | toy("Odd") | {"evaluate.episodes": 0}), tmp_path)
    path = tmp_path / "data/train_online/shield.safetensors"
    load_agent(path, settle(odd("other") | {"env.bounds": [[0, -5, 5]]})[1])
    said = capsys.readouterr().err
    assert 'env.kwargs {}, but the task has {"oddity": "hash:' in said
    path.write_bytes(path.read_bytes()[:-4] + b"\x01" + path.read_bytes()[-3:])
    with pytest.raises(SaferlError, match="checksum"):
        load_agent(path)


def test_an_unwatched_helper_is_refused_and_another_library_version_changes_the_key(
    project, monkeypatch
):
    made = project(SMALL_KILN | OFFLINE)
    (out := made.root / "data/sample_offline").mkdir()
    (out / ".transitions.parquet.1.partial").touch()
    key = Workspace.at(made.run_here(["sample_offline"]).root).record("sample_offline").key
    assert not list(out.glob("*.partial"))
    monkeypatch.setattr(definition, "versions_of", lambda _: {"torch": "9"})
    assert Workspace.at(made.run_here(["sample_offline"]).root).record("sample_offline").key != key
    (made.root / "physics.py").touch()
    with (made.root / "tasks/kiln.py").open("a") as task:
        task.write("import physics\n")
    with pytest.raises(SystemExit, match=r"would not notice edits to .*physics\.py"):
        made.run_here(["sample_offline"])


@pytest.mark.parametrize("method", ["awr", "ppo"])
def test_a_learner_that_would_ignore_an_actor_penalty_refuses_it(method):
    own = {
        "penalty.type": "squared_risk:SquaredRisk",
        "penalty.source": "docs/examples/squared_risk.py",
    }
    rounds = {"awr": "awr.round_steps", "ppo": "online.ppo.round_steps"}[method]
    with pytest.raises(SaferlError, match="on_actor would do nothing"):
        online_job(toy("Ledge") | TINY | own | {"method": method, rounds: 20})


def test_a_network_too_large_for_memory_is_refused():
    with pytest.raises(SaferlError, match=r"needs .* GB.*Lower sac\.width"):
        settle({"sac.width": 8192, "sac.depth": 16, "sac.ensemble": 64})


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
@pytest.mark.slow
def test_evaluation_needs_no_gpu(project):
    made = project(SMALL_KILN | TINY).run_here()
    before = made.metrics
    made.set({"device": "cuda"})
    assert made.run_here(["evaluate"]).metrics == before


def test_the_doctor_names_a_key_that_dvc_needs_and_an_upgrade_puts_it_back(tmp_path, monkeypatch):
    init_project(tmp_path, install=False)
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("method: sac  # mine\nenv:\n  id: CartPole-v1\n")
    with pytest.raises(SaferlError, match=r"DVC needs \S+ in params\.yaml.*--upgrade"):
        _project()
    init_project(Path(), install=False, upgrade=True)
    assert _project() == "sac on CartPole-v1" and "# mine" in Path("params.yaml").read_text()


@pytest.mark.parametrize("check", [_safety_gymnasium, _rendering])
def test_the_doctor_misses_safety_gymnasium_only_where_it_is_needed(tmp_path, monkeypatch, check):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compat, "installed", lambda: False)
    Path("dvc.yaml").touch()
    Path("params.yaml").write_text("env: {id: CartPole-v1}")
    assert "task" in check()
    Path("params.yaml").write_text("env: {id: StaticEnv-v0}")
    with pytest.raises(SaferlError, match="needs safety-gymnasium"):
        check()


def test_a_velocity_task_runs_though_random_actions_never_break_its_limit(tmp_path, capsys):
    values = {"env.id": "SafetyHalfCheetahVelocity-v1", "env.max_episode_steps": 20}
    metrics = run(with_values({}, TINY | values | {"runtime.workers": 0}), tmp_path)
    assert metrics["offline_data"]["violations"] == 0 and metrics["online"]["episodes"] == 4
    assert "protects nothing until" in capsys.readouterr().err
    assert "safety_critic_loss" in Workspace.at(tmp_path).record("train_online").curve[-1]


def test_an_edited_task_or_library_leaves_another_fingerprint(project, monkeypatch):
    monkeypatch.chdir((made := project(SMALL_KILN)).root)
    params = settle(SMALL_KILN)[0]
    stage = definition.Definition.load(sample_offline.STAGE, params)

    def made_by():
        return stage.made_by(params, stage.ingredients(params))

    for name, file in [("files", "tasks/kiln.py"), ("code", "saferl_core/nn/actions.py")]:
        before = made_by()
        with (made.root / file).open("a") as code:
            code.write("EDITED = True\n")
        assert [key for key, value in made_by().items() if value != before[key]] == [name]


def test_the_threshold_curve_meets_no_test_episode(monkeypatch, tmp_path):
    values = toy("Ledge") | TINY | {"evaluate.report_episodes": 3}
    (params, task), agent, seen = settle(values), online_job(values).agent, []
    monkeypatch.setattr(Tally, "witness", lambda _, table: seen.append(set(table.obs[:, 0])))
    bench = Bench(task, params.env, params.evaluate, 0, 0, Tally())
    bench.play(bench.envs(3), deployed(agent), 3)
    tested, seen[:] = seen[0], []
    begin_sensitivity(bench, agent, Pieces(tmp_path))()
    assert len(tested | seen[0]) == 6


def test_make_refuses_an_old_python(tmp_path):
    old = f"{sys.executable} -c 'import sys; sys.version_info = (3, 10); exec(sys.argv[2])'"
    command = ["make", "install", f"PYTHON={old}", f"VENV={tmp_path}/venv"]
    made = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert made.returncode and "needs Python 3.11" in made.stderr
