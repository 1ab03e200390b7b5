"""An ordinary task either works, or gets one line with the cause and the cure."""

from pathlib import Path

import pytest
from gymnasium.utils.env_checker import check_env

from saferl_core.api import SaferlError, make_env, run
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import parse, with_values
from saferl_core.project.task_check import check_task
from saferl_core.tracking.results import publish
from saferl_core.tracking.store import RESULTS, Store
from tests.budgets import TINY, odd
from tests.harness import sampler, toy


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
