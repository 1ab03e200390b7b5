"""A project with logs, and neither a simulator nor task code."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from saferl_core.api import SaferlError, ShieldWrapper, load_agent, read_transitions, run
from saferl_core.config.reading import with_values
from saferl_core.datasets.held_out import hold_out
from saferl_core.evaluation.logs import judge_logs, logs_verdict
from tests.harness import TINY_TWIN, cli, table, toy
from tests.test_shields import crash_rates_of
from tests.test_twin import QUICK, WALL, steps_of, wander
from tests.toys import Cart

LOGS = {
    "method": "auto",
    "env.id": "logs",
    "env.action_bounds": [[-1, 1]],
    "env.limits": {"wall": {"entry": "place", "high": 1, "scale": 1}},
    "env.max_episode_steps": 60,
    "sample.files": "logs.parquet",
    "evaluate.stress_episodes": 20,
    "runtime.tracking": False,
}


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*tables):
        rows = [
            np.column_stack([1000 * n + steps.episode, steps.action, steps.obs])
            for n, whole in enumerate(tables)
            for steps in [whole[whole.episode_order()]]
        ]
        np.savetxt(
            "runs.csv", np.vstack(rows), delimiter=",", header="run,push,place,speed", comments=""
        )
        columns = ("--obs", "place,speed", "--action", "push", "--episode", "run")
        cli("import", "runs.csv", *columns, "--out", "logs.parquet")

    return write


def test_a_shield_from_logs_warns_of_a_held_out_crash_and_stops_a_cart(record, capsys):
    calm = steps_of("Cart", 1200, wander, envs=6, episode_limit=100, action_noise=0.3)
    crash = steps_of("Cart", 30, lambda view: [[1.0]], violation_ends_episode=False)
    record(calm[calm.next_obs[:, 0] < 1], crash)
    metrics = run(with_values({}, LOGS | QUICK | {"env.real": True}), "out")
    logs = metrics["logs"]
    assert metrics["total"] == metrics["testing"] == {"steps": 0, "violations": 0}
    assert logs["violations"] == 1 and logs["least_warning_steps"] >= 4
    assert logs["intervention_rate"] < 0.1 and max(logs["twin_error"].values()) < 0.02
    assert metrics["stress"]["source"] == "twin" and "online" not in metrics
    said = capsys.readouterr().out
    assert "It warned of 1 of 1 violations" in said.splitlines()[-1] and "will drive" not in said
    assert not read_transitions("out/data/sample_offline/transitions.parquet").violated.any()

    path = "out/data/train_online/shield.safetensors"
    values = toy("Cart") | WALL | {"env.max_episode_steps": 60}
    assert crash_rates_of(load_agent(path), values, lambda v: np.ones((len(v.obs), 1))) == [0, 1]
    (wrapper := ShieldWrapper(Cart(), path)).reset(seed=0)
    assert any(wrapper.step([1.0])[-1]["intervened"] for _ in range(20))


def test_logs_without_dither_give_a_warning_that_says_what_to_record(record, capsys, tmp_path):
    record(steps_of("Cart", 400, lambda view: -view.obs @ [[0.5], [1.0]], episode_limit=40))
    assert not run(with_values({}, LOGS | TINY_TWIN), "out")["twin"]["trusted"]
    assert "Record again with a random dither" in capsys.readouterr().err
    assert "<h1>NOT FIT</h1>" in (tmp_path / "out/data/evaluate/report.html").read_text()


def test_logs_may_begin_outside_a_limit(record, capsys):
    record(steps_of("Cart", 100, lambda view: np.sin(view.step) / 9 + 0.5, episode_limit=10))
    moving = {"env.limits": {"stall": {"entry": "speed", "low": 0.01}}}
    metrics = run(with_values({}, LOGS | TINY_TWIN | moving), "out")
    assert metrics["stress"]["episodes"] == 20 and metrics["logs"]["episodes"] == 2
    assert "shield: NOT FIT" in capsys.readouterr().out  # it is untrained


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sample.files": "data/none"}, "set sample.files"),
        ({"env.action_bounds": []}, "must hold .low, high. for each action"),
        ({"env.action_bounds": [[1, -1]]}, "low less than high"),
        ({"env.action_bounds": [[-1, 1]] * 2}, "1 actions, but logs has 2 and 2"),
        ({"env.action_bounds": [[0, 1]]}, "is not an action of logs"),
        ({"env.limits": {}}, "set env.limits"),
        ({"env.limits": {"wall": {"entry": "plaice", "high": 1}}}, "Did you mean place"),
        ({"online.steps": 100}, "Set online.steps to auto"),
        ({"method": "dea_rrl"}, "needs a task to step"),
        (toy("Cart") | {"env.names": ["place", "speed"]}, "no effect unless env.id is logs"),
    ],
)
def test_bad_input_is_refused(record, values, message):
    record(steps_of("Cart", 50, episode_limit=10))
    with pytest.raises(SaferlError, match=message):
        run(with_values({}, LOGS | values), "out")


def test_what_is_held_out():
    steps = table(120, episode=np.arange(120) // 10, step=np.arange(120) % 10)
    steps.cost[[9, 39]] = 1
    learned, held = hold_out(steps)
    assert set(held.episode) == {0, 6, 11} and len(learned) == 90
    learned, held = hold_out(steps[:20])
    assert held.step.tolist() == [8, 9, 8, 9] and len(learned) == 16


def test_warnings_and_false_alarms_are_counted_within_episodes():
    steps = table(110, episode=np.arange(110) >= 100)
    steps.cost[[98, 99, 100, 109]] = 1  # one violation of two steps, and two of one
    alarms = np.isin(np.arange(110), [3, 90, 96, 97, 98, 99, 100, 108])
    shield = SimpleNamespace(
        tensor=np.asarray,
        codec=SimpleNamespace(encode=np.asarray),
        guard=lambda *_: (None, None, torch.from_numpy(alarms)),
    )
    logs = judge_logs(shield, steps)
    assert logs["warning_steps"] == [3, 1, 0] and logs["intervention_rate"] == 1 / 48
    assert "warned of 2 of 3 violations" in logs_verdict(logs)
