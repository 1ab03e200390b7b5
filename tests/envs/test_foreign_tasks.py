"""Tasks in other libraries' manners give the right figures, or a refusal with its cure."""

import subprocess
import sys

import numpy as np
import pytest

from saferl_core.api import SaferlError, make_env
from saferl_core.envs.safety_gym.family import TASKS
from saferl_core.navigation.arenas import PAPER_ARENAS
from saferl_core.rollout.seeds import Purpose, episode_seeds
from tests.budgets import BRIEF_RUN
from tests.harness import ROOT, go, settle

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")
LISTED = [task for task in TASKS if task not in PAPER_ARENAS]


def foreign(name):
    values = {"env.id": f"tests.foreign_tasks:{name}", "env.source": str(ROOT / "tests")}
    return BRIEF_RUN | values | {"env.violation_ends_episode": False, "evaluate.episodes": 4}


@pytest.mark.parametrize(
    "name", ["Tensors", "SixInABatch", "OneWorld", pytest.param("OneOwner", marks=pytest.mark.slow)]
)
def test_it_gives_the_boilers_own_figures(name):
    figures = go(foreign(name) | {"online.envs": 2})["online"]
    assert (figures["return"], figures["cost"]) == (20, 4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("OneServer", "share a simulator"),
        ("normalised", "wrapped in NormalizeObservation"),
        ("whitened", "wrapped in Whitened, and an episode depends on the ones before"),
        ("OnlyWhenHot", r"reports info\['cost'\] at some steps"),
    ],
)
def test_it_is_refused(name, message):
    with pytest.raises(SaferlError, match=message):
        go(foreign(name))


def test_a_cost_under_another_key_is_named_and_the_cure_works():
    with pytest.raises(SaferlError, match=r"env\.cost_key.*constraint_violation"):
        settle(values := foreign("OtherKey") | {"method": "sac_pid"})
    assert go(values | {"env.cost_key": "constraint_violation"})["online"]["cost"] == 4


def test_each_seed_is_a_signed_32_bit_integer():
    seeds = [episode_seeds(s, p, np.arange(5000)) for s in (0, 1, 2**32 - 1) for p in Purpose]
    assert np.max(seeds) < 2**31 and len(np.unique(seeds[:14])) == 14 * 5000


@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        ("SafetyPointGoal1-v0", {"hazards": 2}, r"takes no env\.kwargs.*safety_gymnasium\.make"),
        ("SafetyHopperVelocity-v1", {"velocity_threshold": 0.5}, "velocity_threshold"),
        ("SafetyCarCircle-v0", {}, "Bullet-Safety-Gym"),
    ],
)
def test_a_task_that_cannot_be_had_so_says_how(task, kwargs, message):
    with pytest.raises(SaferlError, match=message):
        make_env(task, kwargs=kwargs)


def test_safety_gymnasium_imports_by_itself_and_runs_a_layout_of_ones_own():
    script = """
import safety_gymnasium
from safety_gymnasium.assets.geoms import Hazards
from safety_gymnasium import tasks

class WideLevel1(tasks.GoalLevel0):
    def __init__(self, config):
        super().__init__(config)
        self._add_geoms(Hazards(num=1, size=0.05, keepout=0.1))

tasks.WideLevel1 = WideLevel1
kwargs = {"task_id": (name := "SafetyPointWide1-v0"), "config": {"agent_name": "Point"}}
builder = "safety_gymnasium.builder:Builder"
safety_gymnasium.register(id=name, entry_point=builder, kwargs=kwargs, max_episode_steps=2)
env = safety_gymnasium.wrappers.SafetyGymnasium2Gymnasium(safety_gymnasium.make(name))
env.reset(seed=0)
env.unwrapped.task.hazards.size = 9
print([(cut, info["cost"]) for *_, cut, info in (env.step([0, 0]) for _ in range(2))])
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.strip() == "[(False, 1.0), (True, 1.0)]"


@pytest.mark.guard
@pytest.mark.parametrize("task", LISTED)
def test_each_listed_task_resets_and_steps(task):
    assert len(LISTED) == 72
    with make_env(task, backend="reference", violation_ends_episode=False) as env:
        first, _ = env.reset(seed=0)
        for _ in range(3):
            obs, reward, _, _, info = env.step(env.action_space.high / 2)
    assert np.isfinite([*obs, reward]).all() and info["cost"] >= 0 and (obs != first).any()
