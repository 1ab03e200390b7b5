"""Whole runs with `device: cuda`. They need a GPU, so CI skips them."""

import numpy as np
import pytest
import torch

from saferl_core.api import load_agent, read_transitions
from saferl_core.config.profiles import METHODS
from saferl_core.runtime.checkpoints import Checkpoints
from saferl_core.runtime.state import capture, restore
from tests.budgets import BRIEF
from tests.harness import TINY_TWIN, finish, go, online_job, toy

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU"),
    pytest.mark.usefixtures("elsewhere", "no_plots"),
]

ON_GPU = BRIEF | TINY_TWIN | {"device": "cuda", "env.max_episode_steps": 30, "method": "twin_rrl"}
ON_GPU |= {"online.steps": 240, "online.warmup": 40, "online.envs": 4, "sample.steps": 1200}
ON_GPU |= {"online.evaluations": 1, "online.evaluation_episodes": 2, "iql.updates": 4}
ON_GPU |= {"online.ppo.round_steps": 80, "awr.round_steps": 80, "evaluate.report_episodes": 0}
ON_GPU |= {"awr.value_updates": 3, "awr.actor_updates": 3}
CART = toy("Cart") | {"env.bounds": [[0, None, 1]]}
POINT = {"evaluate.reference_episodes": 0, "online.refit_lag": 40}
MACHINE = toy("Greenhouse") | {
    "env.names": ["warmth", "damp", "weather"],
    "env.controller": "tests.toys:keep_cool",
    "env.limits": {"heat": {"entry": "warmth", "low": -1, "high": 1}},
    "env.exogenous": ["weather"],
    "online.envs": 1,
    "runtime.max_violations": 100,
}
RUNS = {method: CART | {"method": method} for method in METHODS} | {
    "quantile critic": CART | {"method": "dea_rrl", "critic.type": "iqn"},
    "learned fractions": CART | {"method": "dsac", "sac.fractions": "learned"},
    "twin with quantiles": CART | {"critic.type": "iqn"},
    "bfloat16": CART | {"bfloat16": "always"},
    "discrete": toy("DiscreteLedge") | {"method": "dea_rrl"},
    "discrete filter": toy("DiscreteLedge") | {"method": "sqrl"},
    "bc_safe": CART | {"method": "sac", "iql.learner": "bc_safe", "penalty.cost_limit": 0.5},
    "cost_iql": CART | {"method": "sac", "iql.learner": "cost_iql", "penalty.cost_limit": 0.5},
    "goal": POINT,
    "circle": POINT | {"env.id": "SafetyPointCircle1-v0"},
    "machine": MACHINE,
    "machine with a past": MACHINE | {"env.history": 2, "env.window": 1},
    "machine with a reward": MACHINE | {"env.reward": "tests.toys:growth"},
    "machine with sac": MACHINE | {"online.learner": "sac"},
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_ends_in_an_agent_that_acts_alike_on_the_cpu(name):
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    assert np.isfinite(go(ON_GPU | RUNS[name])["online"]["return"])
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before + 1000
    agent = load_agent("data/train_online/agent.safetensors", unfit=True)
    inputs = agent.tensor(read_transitions("data/train_online/replay.parquet").obs)
    inputs = torch.nn.functional.pad(inputs, (0, agent.layout.size - inputs.shape[1]))
    on_cpu = agent.task_policy.act(inputs)
    torch.testing.assert_close(
        agent.cuda().task_policy.act(inputs.cuda()).cpu(), on_cpu, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "values",
    [{"method": method} for method in ("twin_rrl", "sac_pid", "awr", "cpo")]
    + [{"method": "dea_rrl", "sample.steps": 20_000, "env.max_episode_steps": 200}]
    + [CART | {"online.learner": "apg", "online.envs": 1}],
)
def test_a_restored_run_ends_in_the_same_agent(values, tmp_path):
    unbroken = online_job(values := ON_GPU | values)
    collector = unbroken.collector
    while unbroken.done < 120 or (collector.running.any() and not collector.envs.resumable):
        unbroken.advance()
    Checkpoints(tmp_path).save(unbroken)
    finish(unbroken)
    resumed = online_job(values)
    assert Checkpoints(tmp_path).restore(resumed)
    torch.testing.assert_close(
        finish(resumed).agent.state_dict(), unbroken.agent.state_dict(), rtol=0, atol=0
    )


def test_a_tensor_that_a_users_class_made_while_learning_returns_to_its_device():
    made = [torch.ones(2, device="cuda"), torch.ones(2)]
    torch.testing.assert_close(restore(None, capture(made, np.copy), np.asarray), made)
