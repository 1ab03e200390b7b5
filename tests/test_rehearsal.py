"""A twin that knows when it is wrong, and a shield that may drive only once it has passed."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import torch

from benchmarks.outside_plants import ENVS
from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.agent.shields import ShieldSpec
from saferl_core.api import SaferlError, load_agent, load_shield, read_transitions, run
from saferl_core.config.reading import dotted, with_values
from saferl_core.datasets.past import with_past
from saferl_core.learners.probation import Probation, Shortfall
from saferl_core.learners.rewards import RewardScale
from saferl_core.learners.sac.batches import batches
from saferl_core.nn.encoders import EncoderSpec
from saferl_core.nn.networks import NetworkSpec
from saferl_core.safety.twin import fitting, kinds, refits
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.margins import least_margins
from saferl_core.safety.twin.plant.constraints import Limits
from saferl_core.safety.twin.plant.model import PlantModel
from saferl_core.safety.twin.plant.region import NearTheData
from saferl_core.safety.twin.regulator import Regulator
from saferl_core.safety.twin.rollouts import Rollouts
from saferl_core.safety.twin.twin import Twin
from saferl_core.safety.twin.windows import advise_window
from tests.harness import ROOT, TINY_TWIN, finish, online_job, pretraining_job, settle, table, toy
from tests.test_shields import crash_rates_of
from tests.test_twin import WALL, fitted, steps_of, wander

QUICK = {
    "critic.width": 48,
    "critic.ensemble": 1,
    "critic.learning_rate": 0.005,
    "critic.twin.horizon": 24,
    "critic.twin.dynamics_updates": 60,
    "critic.twin.recovery_updates": 40,
    "critic.twin.imagined_rows": 8192,
    "critic.twin.critic_updates": 600,
    "pretrain.updates": 800,
    "sac.width": 32,
    "sac.batch_size": 64,
    "iql.updates": 0,
    "evaluate.episodes": 0,
    "runtime.tracking": False,
}
CART = toy("GuardedCart") | QUICK | {"env.names": ["place", "speed"], "env.max_episode_steps": 60}
CART |= {
    "env.controller": "tests.toys:park",
    "env.limits": {"wall": {"entry": 0, "low": -2, "high": 1}},
}
BLIND = CART | toy("BlindCart") | {"env.names": ["place"]}
BLIND |= {"env.controller": "tests.toys:park_by_differences"}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch, no_plots):
    monkeypatch.chdir(tmp_path)


def go(values):
    return run(with_values({}, values), ".")


def stages_driven():
    return sorted(page.name.partition("-")[0] for page in Path(".saferl/machine").glob("*.csv"))


@pytest.mark.guard
def test_the_learner_stays_safe_and_gentle_and_a_refitted_shield_guards_a_stranger():
    values = CART | {"online.steps": 1500, "online.warmup": 120, "critic.twin.refits": [480]}
    metrics = go(values)
    replay = read_transitions("data/train_online/replay.parquet")
    assert metrics["total"]["violations"] == 0 and metrics["twin"]["trusted"]
    assert replay.next_obs[:, 0].max() > 0.55 and replay.intervened.any()  # it made for the wall
    first = replay[:120]
    assert np.abs(first.action[:, 0] - (-first.obs @ [1, 1.5]).clip(-1, 1)).mean() < 0.15
    simulated = values | {"env.real": False}
    shield = load_agent("data/train_online/shield.safetensors")
    assert crash_rates_of(shield, simulated, lambda view: np.ones((len(view.obs), 1))) == [0, 1]
    assert "Is the shield right?" in Path("data/evaluate/report.html").read_text()
    with pytest.raises(SaferlError, match="has had 1 violations"):  # the same run, shield off
        go(values | {"shield.threshold": 1.0, "critic.twin.when_poor": "continue"})


@pytest.mark.guard
def test_a_hidden_speed_stops_the_run_and_the_named_window_needs_no_new_first_data():
    with pytest.raises(SaferlError, match=r"first shielded step:\n.*hides.*Set env.window to 1"):
        go(BLIND)
    assert stages_driven() == ["sample_offline"]
    assert "The rehearsal" in Path("data/train_online/report.html").read_text()
    twin = go(BLIND | {"env.window": 1, "online.steps": 0})["twin"]
    assert (
        twin["trusted"] and twin["suggested_window"] == 1 and twin["horizon_error"]["wall"] < 0.01
    )
    assert stages_driven() == ["sample_offline"]


def test_a_broken_recovery_policy_never_drives_a_double_pendulum(monkeypatch):
    def flooring(shield, *_):
        shield.recovery.net.last.bias.data.fill_(9.0)
        return {}

    monkeypatch.setattr(fitting, "fit_recovery", flooring)
    with pytest.raises(SaferlError, match="recovery policy alone crashes in 100%"):
        source = {"env.source": str(ROOT / "benchmarks/outside_plants.py"), "pretrain.updates": 5}
        go(dotted({"env": ENVS["double"]}) | QUICK | source)
    assert stages_driven() == ["sample_offline"]


def test_an_unseen_disturbance_behind_a_long_delay_is_refused():
    values = toy("Digester") | QUICK | {"env.controller": "tests.toys:dose", "pretrain.updates": 5}
    values |= {
        "env.limits": {"sour": {"entry": 0, "low": -1, "high": 1}},
        "env.max_episode_steps": 150,
    }
    with pytest.raises(SaferlError, match="before the first shielded step"):
        go(values)
    assert stages_driven() == ["sample_offline"]


def from_logs(columns, low, high, **values):
    rows = np.column_stack(list(columns.values()))
    np.savetxt("log.csv", rows, delimiter=",", header=",".join(columns), comments="")
    logs = {"env.id": "logs", "sample.files": "log.csv", "env.action_bounds": [[-1, 1]]}
    logs |= {"env.real": True, "env.bounds": [[0, low, high]], "evaluate.stress_episodes": 0}
    return go({k: v for k, v in QUICK.items() if not k.startswith("sac")} | logs | values)


def test_logs_that_their_held_out_part_contradicts_are_not_trusted():
    heat, gain = (
        np.repeat(np.random.default_rng(0).uniform(-1, 1, 200), 3),
        np.r_[[1] * 480, [-1] * 120],
    )
    air = [0.0]
    for step in range(599):
        air.append(0.9 * air[-1] + gain[step] * heat[step])
    columns = {"obs_0": air, "action_0": heat, "cost": 0 * heat}
    twin = from_logs(columns, -40, 40, **{"pretrain.updates": 5})["twin"]
    assert not twin["trusted"] and twin["held_out_error"]["obs"] > 1.5


def test_knocks_do_not_hide_that_a_log_lacks_the_speed():
    rng, rows, place, speed = np.random.default_rng(0), [], 0.0, 0.0
    for step in range(900):
        speed += 0.3 * rng.normal() * (step % 30 == 0)
        push = np.clip(-place - speed + 0.1 * rng.normal(), -1, 1)
        rows.append((place, push))
        speed += 0.1 * push
        place += 0.1 * speed
    places, pushes = np.array(rows).T[..., None]
    steps = table(899, obs=places[:-1], next_obs=places[1:], action=pushes[:-1], step=range(899))
    task = settle(BLIND)[1]
    twin = new_twin(task, steps, members=4)
    twin.fit_model(steps := with_past(task, steps), 60)
    assert advise_window(twin, steps).hidden == ["place"]


@pytest.mark.slow
def test_the_last_phase_of_each_batch_is_learned():
    rng, wanted, rows = np.random.default_rng(0), np.r_[[0.0] * 120, [6.0] * 30], []
    for batch in range(3):
        level = 0.0
        for step in range(150):
            push = np.clip(
                0.1 * wanted[step] + 0.1 * (wanted[step] - level) + rng.uniform(-0.1, 0.1), -1, 1
            )
            rows.append((batch, level, push, 0))
            level += push - 0.1 * level
    metrics = from_logs(
        dict(zip(("episode", "obs_0", "action_0", "cost"), np.transpose(rows), strict=True)), -6, 12
    )
    shield = load_shield("data/train_online/shield.safetensors")
    assert metrics["twin"]["trusted"] and not shield.filter([6.0], [0.6], [[0.6]]).intervened


def test_a_violation_that_broke_no_limit_makes_the_twin_untrusted():
    steps = steps_of("Cart", 300, wander, envs=3, action_noise=0.3, episode_limit=50)
    steps = steps[~steps.violated]
    steps.cost[5] = 1
    job = pretraining_job(*settle(toy("Cart") | WALL | TINY_TWIN), steps)
    job.advance()
    assert "1 violations broke no limit" in " ".join(job.findings["doubts"])


@pytest.mark.parametrize("old_twin_is_right", [True, False])
def test_a_failed_refit_never_takes_over(monkeypatch, old_twin_is_right):
    job = online_job(
        CART
        | {"env.real": False, "env.max_episode_steps": 30}
        | TINY_TWIN
        | {"critic.twin.when_poor": "stop", "online.steps": 200, "critic.twin.settles_at": 0}
    )
    job.refitter.findings["doubts"] = []
    before = [weights.clone() for weights in job.agent.safety.parameters()]
    monkeypatch.setattr(fitting.rehearsal, "shield_doubts", lambda _: ["it is bad"])
    monkeypatch.setattr(
        refits, "horizon_errors", lambda *_: torch.tensor([0.0 if old_twin_is_right else 9.0])
    )
    if old_twin_is_right:
        finish(job)
    else:
        with pytest.raises(SaferlError, match=r"after 100 online steps:\n - It is bad"):
            finish(job)
    assert all(map(torch.equal, before, job.agent.safety.parameters()))


@pytest.fixture(scope="module")
def cart():
    """A first fit, as far as its recovery."""
    steps = steps_of("Cart", 900, wander, envs=6, action_noise=0.3, episode_limit=50)
    params, task = settle(toy("Cart") | WALL | TINY_TWIN | {"critic.twin.horizon": 30})
    job = pretraining_job(params, task, steps[~steps.violated])
    job.advance()
    job.advance()
    return job, params.critic.twin


def test_the_regulator_is_the_riccati_solution_and_a_path_must_end_in_its_set(cart):
    job, settings = cart
    twin, shield = job.twin, job.agent.safety
    sizes = twin.model.dynamics.input_deviation[0].numpy()
    a, b, r = np.array([[1, 0.1], [0, 1]]), np.array([[0.01], [0.1]]), np.diag(sizes[2:] ** -2)
    p = scipy.linalg.solve_discrete_are(a, b, np.diag(sizes[:2] ** -2), r)
    np.testing.assert_allclose(
        twin.regulator.feedback, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a), rtol=0.03
    )
    assert twin.regulator.rest[1].abs() < 0.01 and max(job.findings["disagreement"].values()) < 0.05
    starts = torch.tensor([[-0.3, 0.0]] * 4), torch.zeros(4, 0)
    assert (least_margins(shield, twin, starts, torch.zeros(4, 1), settings) > 0).all()
    rest = twin.regulator.rest[None]
    assert (
        twin.terminal_margin(rest - 5, rest - 6) < 0 < twin.terminal_margin(rest + 0.2, rest + 0.1)
    )
    assert twin.terminal_margin(rest + 6, rest + 5) < 0  # on its way down, but through the wall


def test_running_away_is_a_crash_and_a_strong_actuator_still_saturates(cart):
    twin = cart[0].twin
    far = twin.step(torch.tensor([[-1e4, 0.0]] * 4), torch.zeros(4, 1))
    assert (twin.clearances(far).amin(1) < 0).all()  # though it has no limit on that side
    rollouts = Rollouts(twin, torch.zeros(4, 2), torch.zeros(4, 0), gain=1.5)
    assert rollouts.step(torch.ones(4, 1), noise=0)[:, 1].tolist() == pytest.approx(
        [0.1] * 4, abs=1e-3
    )


def test_neighbouring_rows_do_not_flatter_the_error():
    """Each run of 25 steps has a drift of its own, which only its own rows could give away."""
    rng, block = np.random.default_rng(0), np.arange(400) // 25
    obs = np.repeat(rng.uniform(-1, 0, (16, 2)), 25, 0) + rng.normal(0, 1e-3, (400, 2))
    steps = table(
        400, 2, obs=obs, next_obs=obs + rng.normal(0, 0.1, (16, 2))[block], step=range(400)
    )
    assert min(fitted("Cart", steps).errors().values()) > 0.7


def test_a_payload_and_a_coarse_sensor_are_state_and_a_set_point_is_not():
    rng, episode = np.random.default_rng(0), np.arange(600) // 50
    payload, wanted, push = (
        rng.uniform(1, 3, 12)[episode],
        rng.uniform(0, 9, 12)[episode],
        rng.uniform(-1, 1, 600),
    )
    speed, ticks = rng.uniform(-1, 0.5, 600), np.arange(601) // 20
    obs = np.column_stack([speed, payload, wanted, ticks[:-1]])
    after = np.column_stack([speed + 0.1 * push / payload, payload, wanted, ticks[1:]])
    task = settle(toy("Cart") | WALL)[1]
    task = task.model_copy(update={"parts": (task.parts[0].model_copy(update={"size": 4}),)})
    spec = new_twin(task, table(600, 4, obs=obs, next_obs=after, action=push[:, None]), 4).spec
    assert (spec.entries, spec.held) == ((0, 1, 3), (1,))


def slopes_at(twin, places):
    state = twin.model.complete(torch.tensor(places * 2)).requires_grad_()
    margins = twin.constraints.margins(twin.step(state, torch.zeros(4, 1), noise=0))
    return margins[:2, 0].tolist(), torch.autograd.grad(margins.sum(), state)[0][:2, 0].tolist()


@pytest.mark.parametrize(
    "watched", [{"info": "energy"}, {"function": "tests.toys:energy"}], ids=list
)
def test_a_round_limit_pushes_inward_on_both_sides(watched):
    obs = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    steps = table(2000, 2, obs=obs, next_obs=0.99 * obs, step=range(2000))
    steps = replace(steps, extras={"info_energy": np.square(steps.next_obs).sum(1)})
    limits = {
        "env.limits": {"orbit": watched | {"high": 3, "scale": 1}},
        "env.names": ["place", "speed"],
    }
    twin = new_twin(settle(toy("Cart") | limits)[1], steps, 4)
    twin.fit_model(steps, 300)
    twin.fit_region(steps, 1.0)
    margins, slopes = slopes_at(twin, [[0.6, 0.0], [-0.6, 0.0]])
    assert margins == pytest.approx([3 - 0.594**2] * 2, abs=0.03 if "info" in watched else 1e-4)
    assert slopes == pytest.approx([-1.18, 1.18], abs=0.25)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(
            ({"env.limits": {"orbit": {"function": f"tests.toys:{name}", "high": 9}}}, message)
            for name, message in {
                "divide_by_zero": "orbit.function.*failed.*ZeroDivisionError",
                "one_number": r"returned the shape \(\)",
                "root_of_a_negative": "returned nan at place",
            }.items()
        ),
        ({"env.window": 30, "env.max_episode_steps": 20}, "env.window 30 does not fit"),
        ({"env.max_action_change": [0.1, 0.1]}, "must hold 1 values"),
        ({"env.max_action_change": [0.1], "env.history": 0}, "env.history of 1 or more"),
        ({"env.safe_action": [2]}, r"env.safe_action must hold 1 numbers, from \[-1.0\]"),
    ],
)
def test_bad_input_is_refused_before_any_step(values, message):
    with pytest.raises(SaferlError, match=message):
        go(CART | values)
    assert not stages_driven()


def test_a_blend_takes_the_nearest_action_that_passes(cart):
    job = cart[0]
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


@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (0.001, 0), (1, -5)])
def test_rewards_of_any_scale_and_sign_teach_the_same_and_a_violation_never_pays(scale, offset):
    rewards, flags = torch.tensor([0.0, 1.0, 1.0]), torch.tensor([0.0, 0.0, 1.0])

    def learned(scale, offset):
        first = table(101, reward=scale * np.linspace(0, 1, 101) + offset)
        return RewardScale(first, 0.99).scaled(scale * rewards + offset, flags, flags)

    worst, _, crash = found = learned(scale, offset)
    torch.testing.assert_close(found, learned(1, 0), atol=1e-2, rtol=1e-3)
    assert crash < worst / (1 - 0.99)


class Sluggish(PlantModel):
    def step(self, state, actions, noise):
        return super().step(state, actions / 2, noise)


class Doubled(Limits):
    def margins(self, state):
        return 2 * super().margins(state)


def test_a_new_model_and_a_new_kind_of_limit_are_a_class_each_and_one_row(monkeypatch):
    def build(spec):
        model = Sluggish(spec)
        return Twin(model, limits := Doubled(model), NearTheData(model), Regulator(model, limits))

    mine = kinds.KINDS["plant"]._replace(build=build)
    monkeypatch.setattr(kinds, "KINDS", {"sluggish": mine} | kinds.KINDS)
    brief = {"online.steps": 140, "online.evaluations": 0, "sac.width": 8}
    job = finish(online_job(toy("Cart") | WALL | TINY_TWIN | brief))
    twin = job.refitter.twin
    state = twin.step(torch.zeros(4, 2), torch.ones(4, 1), noise=0)
    assert job.refitter.fitted_at and state[0, 1].item() == pytest.approx(0.05, abs=1e-3)
    assert twin.clearances(state, widened=False)[0, 0].item() == pytest.approx(2 * 0.995, abs=1e-3)


def new_pilot():
    _, task = settle(toy("Cart"))
    spec = PilotSpec(
        encoder=EncoderSpec.for_task(task, "task", False), kind="squashed", network=NetworkSpec()
    )
    return Agent(task, Pilot(task.actions, spec))


def test_the_copy_finishes_an_episode_that_falls_further_behind_than_the_controllers_did():
    probation = Probation(agent := new_pilot(), dither=0.0)
    first = table(8, reward=[1, -1, 1, 3] * 2, step=[0, 1, 2, 3] * 2)  # 2 behind its rate of 1
    probation.shortfall = Shortfall(first, envs=1)
    agent.pilot.policy.net.last.bias.data[0, 0] += 5

    def learner_drives(rewards):
        shown = {"env": np.array([0]), "inputs": lambda _: np.zeros((1, agent.layout.size))}
        views = [
            SimpleNamespace(step=np.array([step]), previous_reward=np.array([reward]), **shown)
            for step, reward in enumerate([0, *rewards])
        ]
        return [probation.act(view).action.item() > 0.9 for view in views]

    assert all(learner_drives([-1, 9, -1])) and not probation.was_let_down
    assert learner_drives([-1, 0, 9]) == [True, True, False, False] and probation.was_let_down
    assert all(learner_drives([1, 1]))
    probation.review(None, progress=0.4)
    assert all(learner_drives([-9, -9]))


def test_a_learner_that_the_twin_thinks_worse_does_not_drive():
    agent = new_pilot()
    inputs = torch.zeros(500, agent.layout.size)
    probation = Probation(agent, dither=0.2)
    copy = agent.pilot.act(inputs)

    def choice(price, progress=0.0):
        probation.review(
            lambda drive: -price * (drive(inputs) - copy).abs().mean().item(), progress
        )
        return probation.choice

    assert (choice(0.1), choice(1.0)) == (0, 1)  # a costly dither is halved
    agent.pilot.policy.net.last.bias.data[0, 0] += 3
    assert (choice(0.5), choice(0.5, progress=0.4)) == (3, 0)


def test_a_set_point_that_jumps_ends_the_sum_and_is_taken_to_stay():
    job = online_job(toy("Cart") | {"method": "sac", "sac.n_step": 3, "online.envs": 1})
    job.experience.set_points, seen = [1], np.array([[0, 5], [1, 5], [2, 7], [3, 7]], np.float32)
    for step in range(3):
        row = table(1, 2, obs=seen[step], next_obs=seen[step + 1], reward=1, step=step)
        job.experience.add(np.array([0]), row)
    pilot = job.learner.pilot
    (batch,) = batches(job.experience, pilot, job._params.sac, 1)
    first = batch.obs[:, 0].argmin()
    assert batch.reward[first].item() == pytest.approx(1 + 0.99)
    assert batch.next_features[first].equal(pilot.encoder.forward(torch.tensor([[2.0, 5]]))[0])


def test_after_the_grace_the_learner_pays_for_risk_from_just_under_the_threshold():
    values = toy("Cart") | WALL | TINY_TWIN | {"online.risk_cost": 5.0, "online.grace_steps": 4}
    experience, rows = online_job(values | {"online.reward_scale": 1.0}).experience, np.arange(3)
    experience.penalty.risk = lambda obs, action: action[:, 0]
    experience.add(rows, table(3, 2, action=[[0.5], [0.6], [0.9]]))
    assert not experience.rewards(rows).any()
    experience.add(rows, table(3, 2))
    assert experience.rewards(rows).tolist() == pytest.approx([0, -0.25, -0.5])
