"""Updates on torch's `meta` device, whose tensors hold no numbers. There an update raises if it
reads one, which would stall a GPU, or mixes in a tensor of the host."""

import pytest
import torch

from saferl_core.agent.storage import save_agent
from saferl_core.api import SaferlError
from saferl_core.common.errors import Diverged
from saferl_core.learners.experience import Experience
from saferl_core.nn.optimizers import Optimizer
from saferl_core.runtime.process import prepared
from saferl_core.safety.twin.rollouts import Rollouts, draw_starts
from saferl_core.training.online import learner_of
from tests.budgets import BRIEF_RUN, TINY
from tests.harness import (
    SMALL,
    SMALL_KILN,
    TINY_TWIN,
    finish,
    iql_job,
    online_job,
    pretrain,
    pretraining_job,
    sample,
    settle,
    toy,
)
from tests.twins import WALL

CART = toy("Cart") | SMALL | {"sample.steps": 600, "sample.envs": 4, "online.warmup": 40}
BRIEF_SAC = {"method": "sac", "online.steps": 40, "online.evaluations": 0, "sac.width": 8}


@pytest.fixture
def to_meta(monkeypatch):
    def move():
        monkeypatch.setattr("saferl_core.nn.compute.Compute.device", torch.device("meta"))

    return move


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"sac.critic": "iqn", "sac.fractions": "learned", "online.observation_noise": 0.1},
        {"sac.policy": "deterministic", "sac.optimizer": "soap"},
        {"method": "sac_pid"},
        {"method": "reward_penalty", "online.action_change_cost": 0.1, "env.history": 1},
    ],
)
def test_sac_stays_on_its_device(values, to_meta):
    values = toy("Cart") | BRIEF_SAC | values
    played, (params, task) = finish(online_job(values)).experience, settle(values)
    to_meta()
    penalty = params.part("penalty.type")(params.penalty, None)
    experience = Experience(
        task, played.replay, penalty, params.online, params.shield, played.compute
    )
    learner = learner_of(params, experience)
    learner.catch_up(8, 0.5)
    assert learner.updates >= 2 and next(learner.task_policy.parameters()).is_meta


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (iql_job, {}),
        (pretraining_job, {}),
        (pretraining_job, {"critic.type": "iqn", "critic.backup": "task"}),
    ],
)
def test_offline_updates_stay_on_their_device(make, values, to_meta):
    params, task = settle(CART | values)
    data = sample(params, task)
    to_meta()
    job = make(params, task, data)
    for _ in range(2):
        job.advance()
    assert job.done == 2 and job.agent.device.type == "meta"


def test_imagined_steps_and_their_gradient_stay_on_the_twins_device():
    job = pretrain(toy("Spring") | WALL | TINY_TWIN | {"sample.steps": 300, "env.history": 1})
    twin, shield = job.twin.to("meta"), job.agent.safety.to("meta")
    rollouts = Rollouts(
        twin, *draw_starts(twin, shield, 8), torch.ones(8, 1, device="meta"), delay=1
    )
    for _ in range(2):
        state = rollouts.step(shield.recover(rollouts.inputs()))
    optimizer = Optimizer("recovery", shield.recovery.parameters(), 1e-3, clip=1.0)
    assert optimizer.minimise(twin.margins(state).mean()) == {} and state.is_meta


def test_a_divergence_between_two_readings_is_found_and_never_saved(monkeypatch, tmp_path):
    agent = online_job(toy("Cart") | BRIEF_SAC).agent
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    optimizer = Optimizer("actor", weights := list(agent.parameters()), 1e-3)
    assert optimizer.minimise(torch.nan * weights[0].sum()) == {}
    with pytest.raises(SaferlError, match="not finite"):
        save_agent(agent, tmp_path / "agent.safetensors")
    with pytest.raises(Diverged):
        for _ in range(50):
            optimizer.minimise(weights[0].sum())


def test_the_cpu_never_starts_cuda_and_auto_is_the_cpu(monkeypatch):
    def old_driver(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    for name, value in {"device_count": lambda: 1, "is_available": lambda: True}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "get_rng_state", old_driver)
    with prepared(0):
        assert online_job(toy("Cart") | BRIEF_RUN).agent.device.type == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
@pytest.mark.slow
def test_evaluation_needs_no_gpu(project):
    made = project(SMALL_KILN | TINY).run_here()
    before = made.metrics
    made.set({"device": "cuda"})
    assert made.run_here(["evaluate"]).metrics == before
