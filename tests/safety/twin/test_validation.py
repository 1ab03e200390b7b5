"""A twin that knows when it is wrong, and a shield that may drive only once it has passed."""

from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.outside_plants import ENVS
from saferl_core.api import SaferlError, load_agent, load_shield, read_transitions
from saferl_core.config.reading import dotted
from saferl_core.datasets.past import with_past
from saferl_core.safety.twin import fitting, refits
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.plant.windows import advise_window
from tests.harness import (
    ROOT,
    TINY_TWIN,
    finish,
    go,
    online_job,
    pretraining_job,
    settle,
    table,
    toy,
)
from tests.twins import QUICK_MACHINE, WALL, crash_rates_of, stages_driven, steps_of, wander

GUARDED_CART = (
    toy("GuardedCart")
    | QUICK_MACHINE
    | {"env.names": ["place", "speed"], "env.max_episode_steps": 60}
)
GUARDED_CART |= {
    "env.controller": "tests.toys:park",
    "env.limits": {"wall": {"entry": 0, "low": -2, "high": 1}},
}
BLIND = GUARDED_CART | toy("BlindCart") | {"env.names": ["place"]}
BLIND |= {"env.controller": "tests.toys:park_by_differences"}


def from_logs(columns, low, high, **values):
    rows = np.column_stack(list(columns.values()))
    np.savetxt("log.csv", rows, delimiter=",", header=",".join(columns), comments="")
    logs = {"env.id": "logs", "sample.files": "log.csv", "env.action_bounds": [[-1, 1]]}
    logs |= {"env.real": True, "env.bounds": [[0, low, high]], "evaluate.stress_episodes": 0}
    return go({k: v for k, v in QUICK_MACHINE.items() if not k.startswith("sac")} | logs | values)


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.guard
def test_the_learner_stays_safe_and_gentle_and_a_refitted_shield_guards_a_stranger():
    values = GUARDED_CART | {
        "online.learner": "sac",  # apg learns in the twin to keep clear, even with no shield
        "online.steps": 1500,
        "online.warmup": 120,
        "critic.twin.refits": [480],
    }
    metrics = go(values)
    replay = read_transitions("data/train_online/replay.parquet")
    assert metrics["total"]["violations"] == 0 and metrics["twin"]["trusted"]
    assert replay.next_obs[:, 0].max() > 0.55 and replay.intervened.any()  # it made for the wall
    first = replay[:120]
    assert np.abs(first.action[:, 0] - (-first.obs @ [1, 1.5]).clip(-1, 1)).mean() < 0.15
    simulated = values | {"env.real": False}
    shield = load_agent("data/train_online/shield.safetensors")
    assert crash_rates_of(shield, simulated, lambda view: np.ones((len(view.obs), 1))) == [0, 1]
    assert "Is the shield right?" in Path("data/evaluate/report.html").read_text()
    with pytest.raises(SaferlError, match="has had 1 violations"):  # the same run, shield off
        go(values | {"shield.threshold": 1.0, "critic.twin.when_poor": "continue"})


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.guard
def test_a_hidden_speed_stops_the_run_and_the_named_window_needs_no_new_first_data():
    with pytest.raises(SaferlError, match=r"first shielded step:\n.*hides.*Set env.window to 1"):
        go(BLIND)
    assert stages_driven() == ["sample_offline"]
    assert "Validation of the twin" in Path("data/train_online/report.html").read_text()
    twin = go(BLIND | {"env.window": 1, "online.steps": 0})["twin"]
    assert (
        twin["trusted"] and twin["suggested_window"] == 1 and twin["horizon_error"]["wall"] < 0.01
    )
    assert stages_driven() == ["sample_offline"]


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.guard
def test_a_broken_recovery_policy_never_drives_a_double_pendulum(monkeypatch):
    def flooring(shield, *_):
        shield.recovery.net.last.bias.data.fill_(9.0)
        return {}

    monkeypatch.setattr(fitting, "fit_recovery", flooring)
    with pytest.raises(SaferlError, match=r"alone crashes in 300 of 300.*true actuators too"):
        source = {"env.source": str(ROOT / "benchmarks/outside_plants.py"), "pretrain.updates": 5}
        go(dotted({"env": ENVS["double"]}) | QUICK_MACHINE | source)
    assert stages_driven() == ["sample_offline"]


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_an_unseen_disturbance_behind_a_long_delay_is_refused():
    values = (
        toy("Digester")
        | QUICK_MACHINE
        | {"env.controller": "tests.toys:dose", "pretrain.updates": 5}
    )
    values |= {
        "env.limits": {"sour": {"entry": 0, "low": -1, "high": 1}},
        "env.max_episode_steps": 150,
    }
    with pytest.raises(SaferlError, match="before the first shielded step"):
        go(values)
    assert stages_driven() == ["sample_offline"]


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_logs_that_their_held_out_part_contradicts_are_not_trusted():
    heat, gain = (
        np.repeat(np.random.default_rng(0).uniform(-1, 1, 200), 3),
        np.r_[[1] * 480, [-1] * 120],
    )
    air = [0.0]
    for step in range(599):
        air.append(0.9 * air[-1] + gain[step] * heat[step])
    columns = {"obs_0": air, "action_0": heat, "cost": 0 * heat}
    twin = from_logs(columns, -40, 40, **{"pretrain.updates": 5})["twin"]
    assert not twin["trusted"] and twin["held_out_error"]["obs"] > 1.5


def test_knocks_do_not_hide_that_a_log_lacks_the_speed():
    rng, rows, place, speed = np.random.default_rng(0), [], 0.0, 0.0
    for step in range(900):
        speed += 0.3 * rng.normal() * (step % 30 == 0)
        push = np.clip(-place - speed + 0.1 * rng.normal(), -1, 1)
        rows.append((place, push))
        speed += 0.1 * push
        place += 0.1 * speed
    places, pushes = np.array(rows).T[..., None]
    steps = table(899, obs=places[:-1], next_obs=places[1:], action=pushes[:-1], step=range(899))
    task = settle(BLIND)[1]
    twin = new_twin(task, steps, members=4)
    twin.fit_model(steps := with_past(task, steps), 60)
    assert advise_window(twin, steps).hidden == ["place"]


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.slow
def test_the_last_phase_of_each_batch_is_learned():
    rng, wanted, rows = np.random.default_rng(0), np.r_[[0.0] * 120, [6.0] * 30], []
    for batch in range(3):
        level = 0.0
        for step in range(150):
            push = np.clip(
                0.1 * wanted[step] + 0.1 * (wanted[step] - level) + rng.uniform(-0.1, 0.1), -1, 1
            )
            rows.append((batch, level, push, 0))
            level += push - 0.1 * level
    metrics = from_logs(
        dict(zip(("episode", "obs_0", "action_0", "cost"), np.transpose(rows), strict=True)), -6, 12
    )
    shield = load_shield("data/train_online/shield.safetensors")
    assert metrics["twin"]["trusted"] and not shield.filter([6.0], [0.6], [[0.6]]).intervened


def test_a_violation_that_broke_no_limit_makes_the_twin_untrusted():
    steps = steps_of("Cart", 300, wander, envs=3, action_noise=0.3, episode_limit=50)
    steps = steps[~steps.violated]
    steps.cost[5] = 1
    job = pretraining_job(*settle(toy("Cart") | WALL | TINY_TWIN), steps)
    job.advance()
    assert "1 violations broke no limit" in " ".join(job.findings.messages)


@pytest.mark.parametrize("old_twin_is_right", [True, False])
def test_a_failed_refit_never_takes_over(monkeypatch, old_twin_is_right):
    job = online_job(
        GUARDED_CART
        | {"env.real": False, "env.max_episode_steps": 8}  # too few to crash, which would end it
        | TINY_TWIN
        | {"critic.twin.when_poor": "stop", "online.steps": 200, "critic.twin.settles_at": 0}
    )
    job.refitter.findings.failed_checks = []
    before = [weights.clone() for weights in job.agent.safety.parameters()]
    monkeypatch.setattr(fitting.Fit, "_check_shield", lambda *_: [("shield_crashes", "it is bad")])
    monkeypatch.setattr(
        refits, "horizon_errors", lambda *_: torch.tensor([0.0 if old_twin_is_right else 9.0])
    )
    if old_twin_is_right:
        finish(job)
    else:
        with pytest.raises(SaferlError, match=r"after 100 online steps:\n - It is bad"):
            finish(job)
    assert all(map(torch.equal, before, job.agent.safety.parameters()))


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(
            ({"env.limits": {"orbit": {"function": f"tests.toys:{name}", "high": 9}}}, message)
            for name, message in {
                "divide_by_zero": "orbit.function.*failed.*ZeroDivisionError",
                "one_number": r"returned the shape \(\)",
                "root_of_a_negative": "returned nan at place",
            }.items()
        ),
        ({"env.window": 30, "env.max_episode_steps": 20}, "env.window 30 does not fit"),
        ({"env.max_action_change": [0.1, 0.1]}, "must hold 1 values"),
        ({"env.max_action_change": [0.1], "env.history": 0}, "env.history of 1 or more"),
        ({"env.safe_action": [2]}, r"env.safe_action must hold 1 numbers, from \[-1.0\]"),
    ],
)
def test_bad_input_is_refused_before_any_step(values, message):
    with pytest.raises(SaferlError, match=message):
        go(GUARDED_CART | values)
    assert not stages_driven()
