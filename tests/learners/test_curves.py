"""The points of a learning curve."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from saferl_core.api import load_agent
from saferl_core.training.recent import Recent
from tests.budgets import BRIEF_RUN
from tests.harness import go, table, toy


def test_points_within_episodes_do_not_follow_their_phase():
    """Each episode of ten steps earns 0, 1, ..., 9."""
    recent = Recent(
        SimpleNamespace(length_is_a_guess=False, max_episode_steps=10, counted=abs), envs=1
    )
    returns = []
    for step in range(30):
        recent.add(table(1, reward=step % 10, step=step % 10, truncated=step % 10 == 9))
        returns.append(recent.take(dict.fromkeys(("return", "cost", "length"), ()))["return"])
    assert returns[9:] == pytest.approx([45] * 21)


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_curves_have_length_and_info_and_iql_has_milestones_and_a_warm_start():
    values = toy("Cart") | BRIEF_RUN | {"online.info_keys": ["steps"], "env.violation": "none"}
    values |= {
        "iql.updates": 4,
        "iql.evaluations": 2,
        "iql.evaluation_episodes": 1,
        "iql.snapshots": 2,
    }
    assert go(values)["total"]["steps"] == 40 + 2 * 10 + 10  # and the probe of its copies
    online, offline = (
        json.loads(Path(f"data/{stage}/record.json").read_text())["curve"][-1]
        for stage in ("train_online", "offline_iql")
    )
    assert (online["length"], online["info_steps"]) == (10, 5.5) and "validation_return" in offline
    first = shutil.copy("data/offline_iql/checkpoints/snapshot_1.safetensors", "first")
    go(values | {"iql.warm_start": first, "iql.learning_rate": 1e-9})
    after, before = (
        load_agent(p).predict([0.3, 0]) for p in ("data/offline_iql/agent.safetensors", first)
    )
    assert after.action == pytest.approx(before.action, abs=1e-5)
