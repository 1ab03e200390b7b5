"""From the owner's simulator to the machine."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from saferl_core.agent.shields import ShieldSpec
from saferl_core.api import SaferlError, read_transitions
from saferl_core.safety.twin.fitting import Fit
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.simulated import SimulatorModel
from tests.harness import TINY_TWIN, cli, go, pretraining_job, settle, toy
from tests.twins import QUICK_MACHINE, WALL, stages_driven, steps_of, wander

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")

CART = toy("GuardedCart") | QUICK_MACHINE
CART |= {
    "env.names": ["place", "speed"],
    "env.controller": "tests.toys:park",
    "env.limits": {"wall": {"entry": 0, "low": -2, "high": 1}},
    "env.max_episode_steps": 60,
    "env.simulator": "tests.toys:RoughCart",
}


def corrected(gain):
    real = steps_of("Cart", 300, wander, envs=6, action_noise=0.3, episode_limit=50)
    simulated = steps_of("RoughCart", 900, episode_limit=30, kwargs={"gain": gain})
    twin = new_twin(settle(toy("Cart") | WALL)[1], real, members=4)
    return SimulatorModel(twin, simulated, updates=20).corrected_by(real)


def test_simulated_states_get_the_changes_that_the_machine_would_show():
    steps, error, objection = corrected(gain=1.3)
    assert objection is None and 0 < error < 0.2
    gained = steps.next_obs[:, 1] - steps.obs[:, 1]
    np.testing.assert_allclose(gained, 0.1 * steps.action[:, 0], atol=0.005)


def test_the_last_refit_knows_an_effect_that_the_simulator_lacks():
    real = steps_of("FadingCart", 900, wander, envs=6, action_noise=0.3, episode_limit=50)
    simulated = steps_of("Cart", 1800, episode_limit=30)
    params, task = settle(toy("FadingCart") | WALL | TINY_TWIN)
    job = pretraining_job(params, task, real)
    guard = ShieldSpec.of(params.shield)
    fit = Fit(job.twin, job.agent.safety, real, params.critic, guard, True, simulated)
    assert fit.fit_model().distrust_of_the_simulator is None
    with_the_simulator = job.twin.model.misses(real)[..., 1].abs().mean()
    replace(fit, first=False).fit_model(widen=False)
    assert job.twin.model.misses(real)[..., 1].abs().mean() < with_the_simulator / 5


@pytest.mark.parametrize(
    ("gain", "cause"), [(-1, "in the direction"), (1 / 3, "acts 3 times as strongly")]
)
def test_a_simulator_that_the_machine_contradicts_is_not_trusted(gain, cause):
    assert cause in corrected(gain).objection


@pytest.mark.parametrize(
    ("simulator", "cause"),
    [
        ("tests.toys:GuardedCart", "name the machine itself"),
        ("tests.toys:Lift", "env.simulator"),
        ("tests.toys:Missing", "env.simulator cannot stand in"),
    ],
)
def test_a_simulator_that_cannot_serve_is_refused_before_any_real_step(simulator, cause):
    with pytest.raises(SaferlError, match=cause):
        go(CART | {"env.simulator": simulator})
    assert stages_driven() == []


@pytest.mark.guard
def test_an_agent_that_never_drove_beats_the_controller_and_its_export_says_where_it_was_judged():
    values = {"online.steps": 0, "evaluate.episodes": 10, "env.simulator_kwargs": {"gain": 1.2}}
    metrics = go(CART | values)
    assert set(stages_driven()) == {"evaluate", "sample_offline"}
    assert metrics["total"] == {"steps": 540, "violations": 0}
    assert metrics["simulated"]["steps"] == 12_000 and metrics["testing"]["violations"] == 0
    assert metrics["online"]["return"] > metrics["controller"]["return"] + 10
    cli("export", "--c", "firmware")
    header = " ".join(Path("firmware/saferl.h").read_text().replace("*", "").split())
    assert "earned on the machine tests.toys:GuardedCart" in header


@pytest.mark.guard
def test_the_agent_of_a_short_run_keeps_clear_of_the_shield_that_was_fitted_last():
    metrics = go(CART | {"online.steps": 60, "evaluate.episodes": 10})
    assert metrics["total"] == {"steps": 600, "violations": 0}
    assert metrics["online"]["intervention_rate"] < 0.05
    assert metrics["online"]["return"] > metrics["controller"]["return"] + 10


@pytest.mark.guard
def test_a_run_goes_on_without_a_reversed_simulator_and_says_so(caplog):
    values = {"online.steps": 60, "evaluate.episodes": 1, "env.simulator_kwargs": {"gain": -1}}
    metrics = go(CART | TINY_TWIN | values | {"runtime.max_violations": 9})
    assert "direction" in metrics["twin"]["distrust_of_the_simulator"]
    assert "does not trust the simulator" in caplog.text
    assert "does not trust the simulator" in Path("data/evaluate/report.html").read_text()


@pytest.mark.guard
def test_more_online_steps_go_on_from_those_that_were_taken():
    values = CART | TINY_TWIN | {"env.simulator": None, "runtime.max_violations": 9}
    go(values | {"online.steps": 120})
    first = read_transitions("data/train_online/replay.parquet")
    metrics = go(values | {"online.steps": 240})
    both = read_transitions("data/train_online/replay.parquet")
    np.testing.assert_array_equal(both.obs[:120], first.obs)
    assert len(both) == 240 and metrics["total"]["steps"] == metrics["machine"]["steps"] == 780
    record = json.loads(Path("data/train_online/record.json").read_text())
    assert record["summary"]["episodes"] == len(np.unique(both.episode))
