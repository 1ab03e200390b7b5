"""A user's idea takes effect and survives a checkpoint, or its class is refused before any step."""

import textwrap
from pathlib import Path

import pytest

from saferl_core.api import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.training.class_checks import check_the_users_classes
from tests.budgets import BRIEF_RUN
from tests.harness import go, settle, toy

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")
HEAD = """
import collections, itertools, random
import numpy as np
import torch
from saferl_core.api import *
TURNS = [0]

class Mean:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count
"""
SLOTS = {"Penalty": "penalty.type", "CostLimit": "penalty.type", "SafetyCritic": "critic.source"}


def own(base, body, **values):
    Path("own.py").write_text(f"{HEAD}\nclass Own({base}):\n{textwrap.indent(body, '    ')}\n")
    named = {SLOTS.get(base, "online.learner"): "own:Own", "plugin.source": "own.py"}
    return toy("Tolls") | BRIEF_RUN | {"env.violation_ends_episode": False} | named | values


def stateful(start, weight):
    """A Sac whose loss is weighed by something that it keeps."""
    body = f"def __init__(self, *given):\n    super().__init__(*given)\n    {start}\n"
    body += f"def actor_loss(self, batch, action, log_prob):\n    {weight}\n"
    return own(
        "Sac", body + "    return super().actor_loss(batch, action, log_prob) + w * action[:, 0]"
    )


@pytest.mark.parametrize(
    ("base", "body", "method", "message"),
    [
        ("Sac", "keys = {'temperature': 2}", "sac", "also an attribute of Sac"),
        ("Penalty", "keys = {'multiplier': 2}", "sac", "also an attribute of Penalty"),
        ("Sac", "keys = {'unread': 2}", "sac", "never reads its key unread"),
        ("Sac", "def actor_los(self, *a): pass", "sac", "Did you mean actor_loss"),
        ("Ppo", "def critic_loss(self, *a): pass", "ppo", "overrides nothing in Ppo"),
        ("SafetyCritic", "def value_loss(self, *a): pass", "recovery_rl", "never called"),
        ("CostLimit", "def update(self, p): self.multiplier = 3", "cpo", "reads no multiplier"),
        ("Learner", "def update(self, p): self.policy = torch.nn.Linear(1, 1)", "sac", "replaces"),
        ("Learner", "def update(self, p): pass", "sac", "never changes the policy"),
    ],
)
def test_an_idea_that_would_be_ignored_is_refused(base, body, method, message):
    values = own(base, body, method=method) | {"online.steps": 4096}
    with pytest.raises(SaferlError, match=message):
        check_the_users_classes(*settle(values))


@pytest.mark.parametrize(
    ("start", "weight"),
    [
        ("self.mean = Mean()", "w = self.mean.add()"),
        ("self.seen = {1: 0}", "self.seen[1] += 1; w = self.seen[1]"),
        (
            "self.seen = collections.defaultdict(int)",
            "self.seen[self.updates % 3] += 1; w = len(self.seen)",
        ),
        ("self.a = self.b = torch.zeros(())", "self.b = self.b + 1; w = self.b - self.a"),
        ("self.best = torch.tensor(float('inf'))", "w = self.best.clamp(max=1)"),
        ("pass", "w = np.random.rand() + random.random()"),
        (
            "self.o = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0); "
            "self.s = torch.optim.lr_scheduler.LambdaLR(self.o, lambda n: n + 1)",
            "self.o.step(); self.s.step(); w = self.s.get_last_lr()[0]",
        ),
    ],
    ids=["helper", "int keys", "defaultdict", "alias", "inf", "global draws", "scheduler"],
)
def test_a_checkpoint_keeps_what_a_class_keeps(start, weight):
    """The check itself compares a resumed trial with an unbroken one, as the next test shows."""
    assert check_the_users_classes(*settle(stateful(start, weight))) is None


@pytest.mark.parametrize(
    ("start", "weight", "message"),
    [
        ("pass", "TURNS[0] += 1; w = TURNS[0]", "goes on otherwise"),
        ("self.turns = itertools.count()", "w = next(self.turns)", "holds an iterator"),
        ("self.net = None", "self.net = self.net or torch.nn.Linear(1, 1); w = 1", "in __init__"),
    ],
)
def test_what_no_checkpoint_can_keep_is_refused(start, weight, message):
    with pytest.raises(SaferlError, match=message):
        check_the_users_classes(*settle(stateful(start, weight)))


def test_a_nan_in_a_note_loses_no_run_and_the_seed_covers_global_draws(capsys):
    values = stateful("pass", "w = np.random.rand() + random.random(); self.note(x=float('nan'))")
    assert go(values, "a")["online"] == go(values, "b")["online"]
    assert "noted nan as x" in capsys.readouterr().err


def test_cpo_steers_what_a_cost_limit_measures():
    def weights(measured):
        values = own("CostLimit", f"def measure(self, costs): return {measured}", method="cpo")
        go(values | {"online.steps": 200, "online.ppo.round_steps": 50, "online.ppo.width": 8})
        return Path("data/train_online/agent.safetensors").read_bytes()

    assert weights(0) != weights(1000)


def test_method_auto_adds_nothing_beside_a_class():
    params, _ = settle(own("CostLimit", "pass", method="auto"))
    assert (params.method, params.shield.type) == ("sac_pid", "none")
    with pytest.raises(SaferlError, match="Set method to sac if it does"):
        settle(own("Sac", "pass", method="auto") | {"penalty.cost_limit": 5})


def test_a_secret_is_masked_and_a_tasks_id_is_not():
    keys = {"token": "abc", "mode": "soft", "task": "SafetyPointGoal1-v0", "to": "10.1.2.3"}
    read = ", ".join(f"self.{key}" for key in keys)
    body = f"keys = {keys}\ndef on_reward(self, steps):\n    return 0.0 * len([{read}])"
    go(own("Penalty", body))
    params = Workspace.at(Path()).record("train_online").params
    hidden = [key for key in keys if params[f"plugin.kwargs.{key}"] != keys[key]]
    assert hidden == ["token", "to"]
