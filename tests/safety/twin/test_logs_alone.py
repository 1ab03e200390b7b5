"""A project with logs, and neither a simulator nor task code."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from saferl_core.api import SaferlError, ShieldWrapper, load_agent, read_transitions, run
from saferl_core.config.reading import with_values
from saferl_core.datasets.held_out import hold_out
from saferl_core.evaluation.logs import logs_verdict
from saferl_core.safety.alarms import judge_logs
from saferl_core.safety.twin.findings import Findings
from saferl_core.safety.twin.fitting import Fit
from saferl_core.safety.twin.plant import audit
from tests.harness import TINY_TWIN, cli, settle, table, toy
from tests.toys import Cart
from tests.twins import QUICK_TWIN, WALL, crash_rates_of, steps_of, wander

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


def sled_logs():
    """Gusts move it, and its controller answers a speed that the log lacks."""
    rng, place, speed, rows = np.random.default_rng(0), 0.0, 0.0, []
    for dither in rng.normal(0, 0.2, 175).repeat(4):
        speed += rng.normal() * (rng.random() < 0.1)
        rows.append([place, push := np.clip(-place - 2 * speed + dither, -6, 6)])
        speed += 0.1 * push
        place += 0.1 * speed
    np.savetxt("log.csv", rows, delimiter=",", header="place,push", comments="")
    cli("import", "log.csv", "--obs", "place", "--action", "push", "--out", "logs.parquet")


def alarmed(alarms):
    return SimpleNamespace(
        tensor=np.asarray,
        codec=SimpleNamespace(encode=np.asarray),
        guard=lambda *_: (None, None, torch.from_numpy(alarms)),
    )


@pytest.mark.guard
def test_a_shield_from_logs_warns_of_a_held_out_crash_and_stops_a_cart(record, capsys):
    calm = steps_of("Cart", 1200, wander, envs=6, episode_limit=100, action_noise=0.3)
    crash = steps_of("Cart", 30, lambda view: [[1.0]], violation_ends_episode=False)
    record(calm[calm.next_obs[:, 0] < 1], crash)
    effects = {"env.effects": {"push": {"place": "raises", "speed": "raises"}}}
    metrics = run(with_values({}, LOGS | QUICK_TWIN | {"env.real": True} | effects), "out")
    assert metrics["twin"]["trusted"]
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


@pytest.mark.parametrize(
    ("effects", "words"),
    [
        ({}, "State what each one does, as in env.effects: {push: {place:"),
        ({"push": {"place": "raises"}}, "says that push raises place, but in the twin it lowers"),
    ],
)
def test_a_controller_that_saw_more_than_the_logs_is_not_believed(
    record, monkeypatch, effects, words
):
    """Some such logs are refused for a window first, which would leave this doubt untested."""
    monkeypatch.setattr(audit, "advise_window", lambda *_: (0, []))
    sled_logs()
    values = {"env.action_bounds": [[-6, 6]], "env.effects": effects}
    values |= {"env.limits": {"rail": {"entry": "place", "low": -5, "high": 5}}}
    twin = run(with_values({}, LOGS | TINY_TWIN | values), "out")["twin"]
    assert not twin["trusted"] and words in twin["doubts"][0]
    assert "<li>push lowers place.</li>" in Path("out/data/evaluate/report.html").read_text()


def test_a_shield_that_overrules_the_logged_controller_is_not_trusted():
    steps = table(199)
    params, task = settle(toy("Ledge"))
    fit = Fit(SimpleNamespace(task=task), None, steps, params.critic, None, False)

    def findings(share):
        fit._agent = lambda: alarmed(np.arange(199) < share * 199)
        fit.test_on_logs(found := Findings(), steps)
        return found

    assert findings(0.15).trusted
    assert [check.code for check in findings(0.25).failed_checks] == ["false_alarms"]
    assert "overrule 25%" in findings(0.25).messages[0]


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
        ({"env.effects": {"pull": {"place": "raises"}}}, "names the action 'pull'.* has push"),
        ({"env.effects": {"push": {"plaice": "raises"}}}, "Did you mean place"),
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
    logs = judge_logs(alarmed(alarms), steps)
    assert logs["warning_steps"] == [3, 1, 0] and logs["intervention_rate"] == 1 / 48
    assert "warned of 2 of 3 violations" in logs_verdict(logs)
