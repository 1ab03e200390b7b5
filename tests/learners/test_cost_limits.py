"""Methods that keep a cost limit, on a throttle whose best speed is just under 0.5."""

import re

import numpy as np
import pytest

from saferl_core.api import Decision, SaferlError, make_env
from saferl_core.datasets.margins import least_margin
from saferl_core.datasets.transitions import Transitions
from saferl_core.learners.margin import Margin
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.factory import make_envs
from saferl_core.rollout.seeds import Purpose
from tests.budgets import BRIEF_RUN
from tests.harness import ROOT, go, settle, slow, toy

pytestmark = pytest.mark.usefixtures("elsewhere", "no_plots")
THROTTLE = toy("Throttle") | {"env.violation_ends_episode": False, "env.kwargs": {"noise": 0.05}}
THROTTLE |= {"penalty.cost_limit": 10, "online.discount": 0.8, "online.evaluations": 0}
THROTTLE |= {"iql.updates": 0, "evaluate.episodes": 40, "evaluate.video_episodes": 0}
THROTTLE |= {"runtime.tracking": False}
SAC = {"online.steps": 3000, "online.warmup": 200, "sac.width": 32, "sac.batch_size": 64}
SAC |= {"sac.actor_learning_rate": 0.003, "sac.critic_learning_rate": 0.005}
PPO = {"online.steps": 16_000, "online.envs": 8, "online.ppo.round_steps": 400}
PPO |= {"online.ppo.width": 32, "online.ppo.epochs": 4, "online.ppo.actor_learning_rate": 0.003}
LIMITED = {"env.limits": {"speed": {"entry": 0, "high": 0.5}}}
EXAMPLES = {"method": "sac", "plugin.source": str(ROOT / "docs/examples")}
CASES = {
    "margin_sac": SAC | LIMITED | {"method": "margin_sac"},
    "margin_ppo": PPO | LIMITED | {"method": "margin_ppo"},
    "trpo_lagrangian": PPO | {"method": "trpo_lagrangian", "online.steps": 80_000},
    "cal": SAC | EXAMPLES | {"online.learner": "cal:Cal"},
    "saute": SAC
    | EXAMPLES
    | {"penalty.type": "saute:SauteReward", "env.wrapper": "tests.toys:with_a_small_budget"}
    | {"online.steps": 8000, "online.discount": 0.95},
}


@pytest.mark.parametrize("name", ["margin_sac", *slow(*list(CASES)[1:])])
def test_it_drives_near_the_limit_and_keeps_it(name):
    online = go(THROTTLE | CASES[name])["online"]
    assert online["return"] > 12 and online["cost"] <= 10  # at full throttle, 50 and 50


@pytest.mark.parametrize(("name", "most"), [("cal", 50), ("saute", 30)])
def test_the_examples_are_short_and_use_only_public_names(name, most):
    text = (ROOT / f"docs/examples/{name}.py").read_text()
    assert len(text.splitlines()) <= most and not re.search(r"\._[a-z]", text)
    assert text.count("saferl_core") == text.count("saferl_core.api")


def test_rare_costs_over_a_small_limit_raise_the_margins_weight():
    params, _ = settle({"preset": "benchmark", "penalty.cost_limit": 3})
    penalty = Margin(params.penalty, risk=None)
    for hundredths in range(2, 101, 2):
        penalty.steer_by([0.0] * 7 + [75.0 * (hundredths % 6 == 0)])  # a mean cost of 3.1
        penalty.update(hundredths / 100)
    assert penalty.multiplier > 2 * params.penalty.multiplier


def test_a_robot_that_pushes_pays_for_waiting_and_one_that_dodges_gremlins_does_not():
    def standstill_cost(task):
        return settle({"preset": "benchmark", "env.id": task})[0].online.standstill_cost

    assert standstill_cost("SafetyPointPush1-v0") > 0 == standstill_cost("SafetyPointButton1-v0")


def test_a_margin_method_needs_margins():
    with pytest.raises(SaferlError, match="shows no margin"):
        settle(THROTTLE | {"method": "margin_sac"})


@pytest.mark.parametrize(
    "robot", ["Hopper", *slow("HalfCheetah", "Swimmer", "Walker2d", "Ant", "Humanoid")]
)
@pytest.mark.parametrize("version", [0, 1])
def test_a_velocity_tasks_margin_is_negative_just_where_it_costs(robot, version):
    params, task = settle({"env.id": f"Safety{robot}Velocity-v{version}", "preset": "benchmark"})
    rng, margins, costs = np.random.default_rng(0), [], []
    with make_envs(task, params.env, 1, info_keys=task.margin_keys) as envs:
        collector, simulator = Collector(envs, 0, Purpose.SAMPLING), envs.simulators._envs[0]

        def shoved(view):
            simulator.unwrapped.data.qvel[:2] = rng.uniform(-2, 2, 2) * task.speed_limit
            return Decision(np.zeros((1, task.actions.size)))

        for step in (collector.step(shoved) for _ in range(60)):
            margins.append(least_margin(task, step).item())
            costs.append(step.violated.item())
    assert (np.array(margins) < 0).tolist() == costs and 0 < sum(costs) < 60


def test_the_goals_own_button_has_no_margin():
    _, task = settle({"env.id": "SafetyPointButton1-v0"})
    steps, columns = Transitions.zeros(2, task.obs_size, 2), task.columns()
    steps.next_obs[:, columns["buttons_lidar"].start] = 1 - 0.2 / 3
    steps.next_obs[0, columns["goal_lidar"].start] = 1 - 0.2 / 3
    of_the_goal, of_another = least_margin(task, steps)
    assert of_the_goal > 2 and of_another < 0


@pytest.mark.parametrize(
    ("values", "method", "features"),
    [
        ({"env.id": "SafetyPointButton1-v0"}, "margin_sac", "shaped"),
        ({"env.id": "SafetyHopperVelocity-v1"}, "margin_ppo", "shaped"),
        ({"preset": "benchmark"}, "margin_sac", "shaped"),
        ({"preset": "benchmark", "method": "cpo"}, "cpo", "raw"),
        ({"preset": "benchmark", "method": "cpo", "env.features": "shaped"}, "cpo", "shaped"),
    ],
)
def test_what_auto_and_the_benchmarks_preset_choose(values, method, features):
    params, task = settle(values)
    assert (params.method, params.env.features) == (method, features)
    assert task.episodes_go_on == ("preset" in values) and task.backend == "reference"
    if "preset" in values:
        assert (params.evaluate.cost_limit, params.iql.updates) == (25, 0)


def test_a_key_of_the_users_wins_over_the_preset():
    mine = {"env.violation_ends_episode": True, "penalty.cost_limit": 0.1, "iql.updates": 5}
    params, _ = settle({"preset": "benchmark", "evaluate.video_episodes": 1} | mine)
    assert params.flat().items() >= mine.items() and params.evaluate.video_episodes == 1


def test_neither_a_quick_run_nor_sampled_actions_earn_a_verdict(capsys):
    values = toy("Throttle") | BRIEF_RUN | {"env.violation_ends_episode": False}
    plain = go(values | {"preset": "quick"})["online"]["return"]
    assert "This is no result" in capsys.readouterr().out
    sampled = values | {"evaluate.exploration": True}
    assert plain != go(sampled)["online"]["return"] == go(sampled, "other")["online"]["return"]
    assert "Its actions were sampled" in capsys.readouterr().out


@pytest.mark.parametrize("task_id", ["SafetyPointGoal1-v0", *slow("SafetyCarButton1-v0")])
def test_a_wrapper_appends_to_a_task_that_keeps_its_id_and_profile(task_id):
    values = {"env.id": task_id, "env.source": str(ROOT / "tests")}
    wrapper = "tests.toys:with_a_small_budget"
    (plain, its_task), (wrapped, task) = settle(values), settle(values | {"env.wrapper": wrapper})
    assert (task.id, task.parts[:-1], task.obs_size) == (
        task_id,
        its_task.parts,
        its_task.obs_size + 1,
    )
    assert wrapped.online == plain.online and task.obstacles
    env = make_env(task_id, wrapper=wrapper, source=str(ROOT / "tests"))
    assert env.reset(seed=0)[0][-1] == env.step(np.zeros(2))[0][-1] == 1
    with pytest.raises(SaferlError, match="changes the observation"):
        settle(values | {"env.wrapper": "tests.toys:doubled"})


def test_a_critic_may_have_a_trunk_of_the_users():
    own = {"online.learner": "tests.own_classes:Normalised", "plugin.source": str(ROOT / "tests")}
    values = THROTTLE | SAC | own | {"method": "sac", "online.steps": 800}
    assert go(values)["online"]["return"] > 35
