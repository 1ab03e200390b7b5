"""The shield judges exactly what is executed, and the agent, the wrapper and ONNX agree on it."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.storage import save_agent
from saferl_core.api import (
    SaferlError,
    ShieldWrapper,
    load_agent,
)
from saferl_core.deployment.onnx_export import export_onnx
from saferl_core.runtime.checkpoints import Checkpoints
from tests.harness import (
    finish,
    online_job,
    pretrain,
    table,
    toy,
)
from tests.toys import Cart, Follower, Lift
from tests.twins import BOUNDED_TWIN, BRIEF_CRITIC, FAULTY, half_fitted_cart


class Scripted(gymnasium.Env):
    """It shows what it is told to, and keeps what it is given."""

    def __init__(self, like):
        self.observation_space, self.action_space = like.observation_space, like.action_space

    def reset(self, *, seed=None, options=None):
        self.shown = options["obs"]
        return self.shown, {}

    def step(self, action):
        self.given = action
        return self.shown, 0.0, False, False, {}


def saved(values, folder):
    save_agent(online_job(values).agent, folder / "agent")
    return folder / "agent"


@pytest.mark.parametrize(
    ("like", "values"), [(Cart, BOUNDED_TWIN), (Lift, BRIEF_CRITIC)], ids=["twin", "integers"]
)
def test_for_any_observation_all_three_agree_or_fail_safe(tmp_path, like, values):
    rng, agent = (
        np.random.default_rng(0),
        load_agent(saved(toy(like.__name__) | values, tmp_path), unfit=True),
    )
    obs = rng.normal(size=(200, agent.task.obs_size)) * 10.0 ** rng.integers(-2, 3, (200, 1))
    agent.shield.threshold = np.median(agent.predict(obs).risk) + 1e-4
    faulty = rng.random(200) < 0.3
    obs[faulty, rng.integers(obs.shape[1], size=faulty.sum())] = rng.choice(FAULTY, faulty.sum())
    save_agent(agent, tmp_path / "agent")
    export_onnx(agent, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    action, risk, intervened = session.run(None, {"obs": np.float32(obs)})
    assert 0 < intervened[~faulty].sum() < (~faulty).sum()
    wrapper = ShieldWrapper(env := Scripted(like), tmp_path / "agent", unfit=True)
    for row in range(200):
        assert env.action_space.contains(action[row].astype(env.action_space.dtype))
        if faulty[row]:
            assert risk[row] == 1 and intervened[row]
            for use in (agent.predict, lambda seen: wrapper.reset(options={"obs": seen})):
                with pytest.raises(SaferlError, match=r"as observation entry \d \(obs_"):
                    use(obs[row])
            continue
        wrapper.reset(options={"obs": obs[row]})
        proposed = agent.codec.decode(agent.task_policy.act(agent.tensor(obs[row][None])))
        info, ours = wrapper.step(proposed.detach().numpy()[0])[-1], agent.predict(obs[row])
        expected = pytest.approx([*ours.action, ours.risk, float(ours.intervened)], abs=1e-4)
        assert [*env.given, info["risk"], float(info["intervened"])] == expected
        assert [*action[row], risk[row], float(intervened[row])] == expected
    with pytest.raises(Exception, match="invalid dimensions"):
        session.run(None, {"obs": np.zeros((1, 5), np.float32)})


@pytest.mark.parametrize(
    ("like", "values"), [(Cart, BOUNDED_TWIN), (Lift, BRIEF_CRITIC)], ids=["twin", "integers"]
)
def test_for_any_proposal_the_wrapper_executes_what_it_judged(tmp_path, like, values):
    wrapper = ShieldWrapper(
        env := Scripted(like), saved(toy(like.__name__) | values, tmp_path), 1.0, unfit=True
    )
    size, space = like.observation_space.shape[0], env.action_space
    wrapper.reset(options={"obs": np.zeros(size)})
    for proposed in np.random.default_rng(0).normal(0, 3, (50, 1)):
        risk, given = wrapper.step(proposed)[-1]["risk"], env.given
        nearest = np.clip(proposed.round() if like is Lift else proposed, space.low, space.high)
        assert space.contains(given) and given == pytest.approx(nearest, abs=1e-6)
        assert wrapper.step(given)[-1]["risk"] == risk
    for proposed in [*([value] for value in FAULTY), [0, 0]]:
        with pytest.raises(SaferlError, match=r"action entry 0|has 1 numbers"):
            wrapper.step(proposed)
    with pytest.raises(SaferlError, match="has the shape"):
        wrapper.reset(options={"obs": np.zeros(size + 1)})


def test_whole_number_actions_are_stored_as_they_were_executed():
    rows = finish(online_job(toy("Lift") | BRIEF_CRITIC)).replay.table
    np.testing.assert_array_equal(rows.action, rows.next_obs - rows.obs)


def test_a_dict_is_read_by_name_in_any_order(tmp_path):
    shield, risks = saved(toy("Follower") | BRIEF_CRITIC, tmp_path), []
    for order in (("speed", "gap"), ("gap", "speed")):
        wrapper = ShieldWrapper(Follower(order), shield)
        gap = wrapper.reset(seed=0)[0]["gap"].item()
        risks.append(wrapper.step([0.2])[-1]["risk"])
    expected = load_agent(shield).safety.risk(torch.tensor([[1.5, gap]]), torch.tensor([[0.2]]))
    assert risks == pytest.approx([expected.item()] * 2)
    with pytest.raises(SaferlError, match="reads the parts"):
        ShieldWrapper(Follower(("speed", "distance")), shield)


def test_a_changed_threshold_is_saved_and_resumed(tmp_path):
    job, resumed = (online_job(toy("Lift") | BRIEF_CRITIC) for _ in range(2))
    job.agent.shield.threshold = 0.123
    save_agent(job.agent, tmp_path / "agent")
    Checkpoints(tmp_path).save(job)
    Checkpoints(tmp_path).restore(resumed)
    assert (
        load_agent(tmp_path / "agent").shield.threshold == resumed.agent.shield.threshold == 0.123
    )


@pytest.mark.parametrize(
    "method", ["recovery_rl", pytest.param("composite_rrl", marks=pytest.mark.slow)]
)
def test_risk_rises_at_a_danger_that_is_first_met_online(method):
    """Offline, all crashes lie at -1 and 1 is safe. Online, 3 is fatal."""
    values = toy("Ledge") | {"method": method, "critic.width": 64, "critic.batch_size": 64}
    values |= {"critic.learning_rate": 0.01, "pretrain.updates": 300, "online.steps": 400}
    known = np.linspace(-1, 1, 400)
    offline = table(400, obs=np.c_[known], cost=known < -0.8, terminated=True)
    job = online_job(values, pretrain(values, offline).agent.safety, offline)
    for place in (1, 3) * 10:
        job.replay.add(np.arange(4), table(4, obs=place, cost=place == 3, terminated=True))
    job.refitter.catch_up(1600)
    safe, fatal = job.agent.safety.risk(torch.tensor([[1.0], [3.0]]), torch.zeros(2, 1))
    assert safe < 0.1 and fatal > 0.8


def test_a_blend_takes_the_nearest_action_that_passes():
    job, _ = half_fitted_cart()
    agent = Agent(job.twin.task, None, job.agent.safety, ShieldSpec(type="blend", threshold=0.5))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(agent.safety.critic, "forward", lambda features, action: action[:, 0])
        patch.setattr(
            agent.safety, "recover", lambda obs, exploration: torch.full((len(obs), 1), -0.8)
        )
        action, _, intervened = agent.guard(torch.zeros(2, 2), torch.tensor([[1.0], [0.4]]))
    assert action[:, 0].tolist() == pytest.approx([0.4, 0.4]) and intervened.tolist() == [
        True,
        False,
    ]
