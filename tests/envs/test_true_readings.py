"""A limit is judged on what really happened, whatever wraps the task, or the task is refused."""

import numpy as np
import pytest

from saferl_core.agent.storage import save_agent
from saferl_core.api import SaferlError, Sampler, load_agent
from tests.harness import ROOT, online_job, settle, toy


def violated(episodes=6, **kwargs):
    """Of a drifter that passes its limit in every episode."""
    env = {"source": str(ROOT / "tests"), "limits": {"x": {"entry": 0, "high": 1}}}
    with Sampler("tests.toys:drifter", envs=2, kwargs=kwargs, **env) as sampler:
        rows = sampler.episodes(None, episodes).transitions
    return rows.step[rows.violated]


@pytest.mark.parametrize(
    "kwargs",
    [
        {"resets": "with terminal_observation"},
        {"resets": "with terminal_observation", "batch": "NextStep"},
        {"batch": "SameStep"},
        {"batch": "Disabled"},
    ],
    ids=str,
)
def test_each_violation_is_seen(kwargs):
    assert len(violated(**kwargs)) == 6


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"resets": "by a call"}, "resets itself within step"),
        ({"resets": "in place"}, "resets itself within step"),
        ({"resets": "in place", "batch": "NextStep"}, "resets itself within step"),
        ({"wrapper": "NormalizeObservation"}, "NormalizeObservation, which rescales"),
        ({"wrapper": "NormalizeObservation", "batch": "SameStep"}, "NormalizeObservation"),
        ({"wrapper": "NormalizeReward"}, "NormalizeReward, which rescales"),
        ({"wrapper": "Centred"}, "depends on the ones before it"),
        ({"wrapper": "Clipped"}, "from ever passing the limit x"),
    ],
    ids=str,
)
def test_what_hides_a_reading_is_refused(kwargs, cause):
    with pytest.raises(SaferlError, match=cause):
        violated(**kwargs)


@pytest.mark.parametrize("batch", [None, "NextStep"])
def test_a_time_limit_of_its_own_is_kept(batch):
    assert np.all(abs(violated(2, speed=0.0008, steps=1500, batch=batch) - 1250) < 20)


def test_a_limit_on_changes_starts_from_the_safe_action_and_the_bounds_come_last(tmp_path):
    values = toy("Echo") | {"env.kwargs": {"low": 0, "high": 48}, "env.max_action_change": [2]}
    with pytest.raises(SaferlError, match=r"env\.safe_action, and nobody can guess"):
        settle(values | {"method": "sac"})
    given = {key[4:]: value for key, value in values.items() if key != "env.id"}
    with Sampler(values["env.id"], safe_action=[0], **given) as sampler:
        assert sampler.steps(lambda _: [[0]], 1).action.item() == 0
        assert sampler.steps(lambda _: [[48]], 1).action.item() == pytest.approx(2, abs=1e-4)
    agent = online_job(values | {"method": "sac", "env.safe_action": [1]}).agent
    save_agent(agent, tmp_path / "agent")
    assert load_agent(tmp_path / "agent").task.actions.at_reset == [1]
    assert agent.predict([0], history=[[90]]).action == 48
