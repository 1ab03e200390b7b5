"""A traced update against the eager one. Tracing raises at any read to the host."""

import pytest
import torch

from saferl_core.api import SaferlError
from saferl_core.config.profiles import METHODS
from saferl_core.nn import capture, compiling
from saferl_core.runtime.process import prepared
from saferl_core.runtime.state import capture as saved
from saferl_core.runtime.state import restore
from tests.harness import SMALL, finish, iql_job, online_job, pretrain, sample, settle, slow, toy

CART = toy("Cart") | SMALL | {"sample.steps": 600, "sample.envs": 4, "pretrain.updates": 3}
CART |= {"online.steps": 64, "online.warmup": 16, "online.evaluations": 0, "bfloat16": "never"}
CART |= {"sac.update_ratio": 0.125, "env.bounds": [[0, None, 1]], "iql.updates": 4}
ROUNDS = {"online.ppo.round_steps": 24, "online.ppo.epochs": 1}
BRIEFLY = {"awr": {"awr.round_steps": 24, "awr.value_updates": 2, "awr.actor_updates": 2}}
BRIEFLY["awr"] |= {"env.max_episode_steps": 4}
QUICK = ("sac_pid", "margin_ppo", "wcsac")


@pytest.fixture
def traced_only(monkeypatch):
    """The graph runs as it was traced. A slow test compiles it too."""

    def uncompiled(trace, _):
        return torch.no_grad()(lambda tensors: trace.graph(*tensors, *trace.state))

    monkeypatch.setattr(compiling, "compiled", uncompiled)
    monkeypatch.setattr("saferl_core.nn.compute.has_a_compiler", lambda: True)


def values_of(method):
    is_on_policy = METHODS[method].get("online.learner", "awr") != "awr"
    return CART | {"method": method} | (ROUNDS if is_on_policy else BRIEFLY.get(method, {}))


def weights_of(job):
    return torch.cat([weights.flatten() for weights in job.agent.parameters()])


def assert_they_agree(run, values):
    """Adam turns a rounding error in a gradient near 0 into a whole step, in a few weights."""
    eager, traced = (run(values | {"runtime.compile": it}) for it in (False, True))
    assert traced.learner.trainer._captured and not eager.learner.trainer._captured
    assert ((weights_of(eager) - weights_of(traced)).abs() > 1e-4).float().mean() < 0.01
    assert eager.curve.points[-1].keys() == traced.curve.points[-1].keys()


def trained(values):
    with prepared(0):
        return finish(online_job(values))


OTHERS = sorted(METHODS.keys() - {*QUICK, "twin_rrl", "composite_rrl", "sqrl"})


@pytest.mark.usefixtures("traced_only")
@pytest.mark.parametrize("method", [*QUICK, *slow(*OTHERS)])
def test_a_traced_update_agrees_with_the_eager_one(method):
    assert_they_agree(trained, values_of(method))


@pytest.mark.slow
@pytest.mark.usefixtures("traced_only")
@pytest.mark.parametrize("method", ["composite_rrl", "sqrl"])
def test_an_update_under_a_shield_traces(method):
    """A graph draws noise for every row, and the eager shield only for those that it overrules."""
    job = trained(values_of(method) | {"runtime.compile": True})
    assert job.refitter._learner.trainer._captured and weights_of(job).isfinite().all()


@pytest.mark.usefixtures("traced_only")
@pytest.mark.parametrize("learner", slow("iql", "cost_iql"))
def test_traced_offline_updates_agree(learner):
    def run(values):
        params, task = settle(values)
        return finish(iql_job(params, task, sample(params, task)))

    assert_they_agree(run, CART | {"iql.learner": learner})
    assert_they_agree(pretrain, CART)


@pytest.mark.guard
def test_a_compiled_update_agrees_and_gives_the_same_bytes_warm_and_after_a_resume(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    values = values_of("sac") | {"runtime.compile": True, "sac.width": 256}
    cold, eager = trained(values), trained(values | {"runtime.compile": False})
    assert ((weights_of(eager) - weights_of(cold)).abs() > 1e-4).float().mean() < 0.01
    with prepared(0):
        job = online_job(values)
        learner = cold.learner
        restore(job, saved(cold, lambda array: array.copy()), lambda array: array)
    for each in (learner, job.learner):
        with prepared(1):
            each.catch_up(96, 0.5)
    assert weights_of(job).equal(weights_of(cold))
    assert not [file for file in tmp_path.rglob("*") if "fxgraph" in file.parts]  # pickles


def own(name):
    values = values_of("sac") | {"runtime.compile": True, "plugin.source": CART["env.source"]}
    return values | {"online.learner": f"tests.own_classes:{name}"}


@pytest.mark.usefixtures("traced_only")
def test_nothing_of_a_users_class_is_frozen_unnoticed(monkeypatch):
    assert not trained(own("Annealed")).learner.trainer._captured
    with pytest.raises(SaferlError, match=r"CapturedAnnealed\.weight has changed"):
        trained(own("CapturedAnnealed"))
    with pytest.raises(SaferlError, match="Peeking cannot be captured"):
        trained(own("Peeking"))
    monkeypatch.setattr(capture, "_FIRST_RETRACE", 2)
    with pytest.raises(SaferlError, match="no longer the one that was captured"):
        trained(own("AnnealedInAGlobal"))
