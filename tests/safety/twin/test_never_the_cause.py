"""A shield must not be what drives a machine into a limit."""

import ctypes
import json
import subprocess

import numpy as np
import onnx
import pytest

from saferl_core.api import SaferlError, load_shield
from tests.harness import TINY_TWIN, cli, go, toy
from tests.toys import Tub
from tests.twins import QUICK_MACHINE

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")

TUB = toy("Tub") | QUICK_MACHINE | {"env.controller": "tests.toys:trickle", "online.steps": 0}
TUB |= {"env.limits": {"brim": {"entry": 0, "high": 1}}, "env.max_episode_steps": 50}
TUB |= {"env.safe_action": [0]}
PAID = toy("CartPaidForProgress") | QUICK_MACHINE
PAID |= {
    "env.names": ["place", "speed"],
    "env.controller": "tests.toys:park",
    "env.limits": {"wall": {"entry": 0, "low": -2, "high": 1}},
    "env.max_episode_steps": 60,
}


def level_after(shield, proposed, steps):
    tub, history = Tub(), np.zeros((1, 1), np.float32)
    obs, _ = tub.reset(seed=0)
    for _ in range(steps):
        history = shield.filter(obs, np.float32([proposed]), history=history).action[None]
        obs = tub.step(history[0])[0]
    return obs[0], history[0, 0]


def test_what_only_accumulates_is_held_for_fifty_episodes_and_each_export_tells_what_it_knows():
    assert go(TUB)["twin"]["backup"] == "rest"
    shield = load_shield("data/train_online/shield.safetensors")
    level, last = level_after(shield, proposed=1.0, steps=2500)
    assert 0.4 < level < 1 and last == 0

    inside, beyond = np.float32([0.3]), np.float32([3.0])
    assert shield.knows(inside) and not shield.knows(beyond)
    cli("export", "--shield", "--out", "shield.onnx")
    notes = {note.key: note.value for note in onnx.load("shield.onnx").metadata_props}
    (low,), (high,) = json.loads(notes["saferl.known_range"])
    assert low < inside < high < beyond
    cli("export", "--shield", "--c", "firmware")
    subprocess.run(["cc", "-shared", "-fPIC", "firmware/saferl.c", "-olib.so", "-lm"], check=True)
    knows = ctypes.CDLL("./lib.so").saferl_knows
    assert [knows(row.ctypes) for row in (inside, beyond, inside * np.nan)] == [1, 0, 0]


@pytest.mark.guard
def test_a_stated_reward_reads_both_sides_of_a_step():
    values = PAID | TINY_TWIN | {"online.steps": 60, "runtime.max_violations": 9}
    assert go(values | {"env.reward": "tests.toys:progress"})["training"]["steps"] == 60
    with pytest.raises(SaferlError, match=r"env\.reward"):
        go(values | toy("GuardedCart") | {"env.reward": "tests.toys:progress"}, "other")
