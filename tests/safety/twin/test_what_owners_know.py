"""`env.exogenous`, `env.wraps` and `env.reward`: a machine in a world that it does not choose."""

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.signal import lfilter

from saferl_core.api import SaferlError, load_agent, read_transitions
from saferl_core.datasets.past import with_past
from saferl_core.safety.twin.findings import Findings
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.plant.audit import audit, unstated
from saferl_core.safety.twin.surprise import Expectation
from tests.harness import TINY_TWIN, cli, go, online_job, settle, toy
from tests.twins import QUICK_MACHINE, crash_rates_of, stages_driven, steps_of

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")

GREENHOUSE = toy("Greenhouse") | {
    "env.names": ["warmth", "damp", "weather"],
    "env.action_names": ["heat", "mist"],
    "env.controller": "tests.toys:keep_cool",
    "env.limits": {
        "heat": {"entry": "warmth", "low": -1, "high": 1},
        "mould": {"entry": "damp", "low": -1, "high": 1},
    },
    "env.max_episode_steps": 50,
}
STATED = GREENHOUSE | {"env.exogenous": ["weather"], "env.reward": "tests.toys:growth"}
WHEEL = toy("Wheel") | {
    "env.names": ["angle", "spin"],
    "env.controller": "tests.toys:cruise",
    "env.limits": {"speed": {"entry": "spin", "low": 0, "high": 4}},
    "env.max_episode_steps": 50,
}
WRAPS = {"env.wraps": {"angle": 2 * np.pi}}


def twin_of(values, count=600):
    name = values["env.id"].rpartition(":")[2]
    task = settle(values)[1]
    first = steps_of(name, count, episode_limit=50, real=False)
    (twin := new_twin(task, first, members=4)).fit_model(steps := with_past(task, first), 30)
    twin.fit_region(steps, 1.0)
    return twin, steps


def surprises_of(twin, steps):
    rows = (steps[[row]] for row in range(len(steps)))
    return {
        name for it in rows for name in Expectation(twin, it.obs, it.action).upset_by(it.next_obs)
    }


def test_the_weather_is_named_and_once_stated_is_neither_a_surprise_nor_an_edge():
    twin, steps = twin_of(GREENHOUSE)
    assert [hint.rpartition("set ")[2] for hint in unstated(twin, steps)] == [
        "env.exogenous to [weather]"
    ]
    assert 2 in twin.region.ranges()
    twin, steps = twin_of(STATED)
    assert not list(unstated(twin, steps)) and list(twin.region.ranges()) == [0, 1]
    steps.next_obs[0, 2] += 50
    steps.next_obs[1, 1] += 50
    assert surprises_of(twin, steps[:100]) == {"damp"}


def test_imagined_weather_takes_no_notice_of_the_machine_and_is_like_the_real_one():
    twin, steps = twin_of(STATED | {"env.window": 1}, count=2000)
    state = twin.model.readings_of(steps.obs[:400])
    actions = twin.model.actions_of(steps[:400])
    hotter = state + torch.tensor([0.5, 0.5, 0, 0, 0, 0])
    calm, wild = (twin.step(*it, noise=0) for it in ((state, actions), (hotter, -actions)))
    assert torch.equal(calm[:, 2], wild[:, 2]) and not torch.allclose(calm[:, 0], wild[:, 0])
    for _ in range(100):
        state = twin.step(state, torch.ones_like(actions))
    assert state[:, 2].std() == pytest.approx(steps.obs[:, 2].std(), rel=0.35)


@pytest.mark.parametrize(("fault", "named"), [("a slow draught", True), ("a noisy sensor", False)])
def test_a_window_is_suggested_for_what_it_can_foresee(fault, named):
    task, first = settle(STATED)[1], steps_of("Greenhouse", 2000, episode_limit=50, real=False)
    first = first[first.episode_order()]
    added = np.random.default_rng(0).normal(0, 0.03, (40, 51))
    if named:
        added = lfilter([1], [1, -0.75], added).cumsum(1)
    first.obs[:, 0] += added[:, :-1].ravel()
    first.next_obs[:, 0] += added[:, 1:].ravel()
    (twin := new_twin(task, first, members=4)).fit_model(steps := with_past(task, first), 30)
    audit(twin, steps, found := Findings(), first=True)
    assert twin.errors()["warmth"] > 0.25 and found.trusted
    assert ["Set env.window to 1" in hint for hint in found.hints] == [True] * named


def test_a_wrap_is_named_and_once_stated_raises_no_alarm():
    twin, steps = twin_of(WHEEL)
    assert "angle wraps round after about 6.2" in next(unstated(twin, steps))
    assert twin.errors()["angle"] > 0.3
    twin, steps = twin_of(WHEEL | WRAPS)
    assert (np.abs(steps.next_obs - steps.obs)[:100, 0] > 5).any()
    assert twin.errors()["angle"] < 0.01 and not surprises_of(twin, steps[:100])
    assert not list(unstated(twin, steps)) and list(twin.region.ranges()) == [1]


def test_an_export_sees_no_jump_where_an_angle_wraps():
    values = WHEEL | WRAPS | QUICK_MACHINE | TINY_TWIN | {"env.window": 1}
    assert go(values | {"online.steps": 50})["total"]["violations"] == 0
    cli("export", "--unfit")
    inputs = {
        "obs": [[np.pi - 1e-4, 2], [1e-4 - np.pi, 2]],
        "history": np.zeros((2, 1, 1)),
        "readings": [[[np.pi - 0.2, 2]]] * 2,
    }
    inputs = {name: np.float32(value) for name, value in inputs.items()}
    action, risk, _ = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    python = load_agent("data/train_online/agent.safetensors", unfit=True).predict(**inputs)
    np.testing.assert_allclose(action, python.action, atol=1e-5)
    np.testing.assert_allclose([action[0, 0], risk[0]], [action[1, 0], risk[1]], atol=1e-3)
    assert risk[0] < 1  # which a faulty reading would get


@pytest.mark.guard
def test_an_agent_with_two_actions_earns_more_than_its_controller_in_any_weather():
    values = STATED | QUICK_MACHINE | {"online.steps": 1200, "critic.twin.refits": [400]}
    metrics = go(values | {"online.warmup": 100, "evaluate.episodes": 10})
    assert metrics["total"]["violations"] == metrics["online"]["violating_episodes"] == 0
    assert metrics["online"]["return"] > metrics["controller"]["return"] + 10
    assert metrics["twin"]["trusted"] and metrics["twin"]["gain_error"] == 0.2
    assert np.ptp(read_transitions("data/train_online/replay.parquet").obs[:, 2]) > 1.5
    shield, simulated = load_agent("data/train_online/shield.safetensors"), {"env.real": False}
    rates = crash_rates_of(shield, values | simulated, lambda view: np.ones((len(view.obs), 2)))
    assert rates == [0, 1]


def test_imagined_steps_are_paid_by_the_stated_reward_with_its_gradient():
    simulated = {"env.real": False, "method": "twin_rrl", "online.learner": "apg"}
    reward_model = online_job(
        STATED | TINY_TWIN | simulated | {"sample.steps": 300}
    ).learner.reward_model
    after = torch.tensor([[0.2, 0.5, 9.0]], requires_grad=True)
    reward, _ = reward_model(torch.zeros(1, 3), torch.zeros(1, 2), after)
    reward.backward()
    np.testing.assert_allclose([reward.item(), *after.grad[0]], [0.7, 1, 1, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"env.exogenous": ["wether"]}, "env.exogenous.*wether.*weather"),
        ({"env.exogenous": ["damp"]}, "mould watches only what is in env.exogenous"),
        ({"env.effects": {"heat": {"weather": "raises"}}}, "heat moves weather.*env.exogenous"),
        ({"env.reward": "tests.toys:one_number"}, r"env.reward.*returned the shape \(\)"),
        ({"env.action_names": ["heat", "damp"]}, "damp names one of each"),
    ],
)
def test_a_wrong_statement_is_refused_before_any_step(values, message):
    with pytest.raises(SaferlError, match=message):
        go(STATED | values)
    assert not stages_driven()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"env.reward": "tests.toys:warmth"}, "env.reward.*differs from the task's reward"),
        (
            {"env.exogenous": ["damp"], "env.limits": {"heat": {"entry": 0, "high": 1}}},
            "plainly moves damp",
        ),
        ({"env.wraps": {"weather": 0.5}}, "weather a period of 0.5, but it reads from"),
    ],
)
def test_a_statement_that_the_first_data_contradicts_is_refused_before_the_next_step(
    values, message
):
    with pytest.raises(SaferlError, match=message):
        go(STATED | QUICK_MACHINE | TINY_TWIN | values)
    assert stages_driven() == ["sample_offline"]
