"""What the run says of each agent, from its figures."""

import pytest

from saferl_core.api import SaferlError, run
from saferl_core.config.reading import with_values
from saferl_core.evaluation.verdicts import judge_agent
from tests.harness import cli, settle, toy

FIGURES = {
    "episodes": 400,
    "distinct_episodes": 400,
    "violation_rate": 0.0,
    "violating_episodes": 0,
    "violation_rate_upper95": 0.0075,
    "return": 5.0,
    "return_lower95": 4.0,
    "return_upper95": 6.0,
    "intervention_rate": 0.0,
}
PASSED = {"passed": True, "max_risk": 0.01, "confidence": 0.95, "episodes_needed": 299}


def judged(figures=None, **metrics):
    return judge_agent("online", {"online": FIGURES | (figures or {}), **metrics})


@pytest.mark.parametrize(
    ("low", "high", "standing"), [(16, 20, "FIT"), (20, 26, "NOT SHOWN"), (26, 30, "NOT FIT")]
)
def test_a_mean_cost_is_judged_by_its_interval(low, high, standing):
    cost = {"cost": (low + high) / 2, "cost_lower95": low, "cost_upper95": high, "cost_limit": 25}
    verdict = judged(cost | {"violation_rate": 0.9, "violating_episodes": 360})
    assert verdict.standing == standing and "cost limit of 25" in verdict.words


@pytest.mark.parametrize(
    ("cost", "last_cost", "cure"),
    [(40, 38, "raise penalty.multiplier"), (28, 24, "lower penalty.aim"), (20, 38, None)],
)
def test_an_agent_over_its_cost_limit_is_told_why(cost, last_cost, cure):
    figures = {"cost": cost, "cost_lower95": cost - 1, "cost_upper95": cost + 1, "cost_limit": 25}
    words = judged(figures, training={"cost_limit": 25, "last_cost": last_cost}).words
    assert cure in words if cure else "training episodes" not in words


def test_a_run_that_keeps_its_cost_limit_is_fit_and_shows_its_cost(tmp_path, monkeypatch, capsys):
    values = toy("Tolls") | {"env.violation_ends_episode": False, "penalty.cost_limit": 25}
    values |= {"online.steps": 40, "online.evaluations": 0, "iql.updates": 0}
    values |= {"env.max_episode_steps": 36, "evaluate.episodes": 600, "evaluate.video_episodes": 0}
    monkeypatch.chdir(tmp_path)
    cost = run(with_values({}, values | {"runtime.tracking": False}), ".")["online"]["cost"]
    said = capsys.readouterr().out
    assert "method auto is sac_pid" in said and "keeps the cost limit of 25" in said
    assert 14 < cost < 22 and f" {cost:.2f} " in said
    assert "<th>cost</th>" in (tmp_path / "data/evaluate/report.html").read_text()
    assert "FIT to use" in cli("export")


def test_a_cost_limit_is_never_dropped(capsys):
    values = toy("Tolls") | {"env.violation_ends_episode": False, "penalty.cost_limit": 7}
    own = {"penalty.type": "squared_risk:SquaredRisk", "penalty.gains": [1, 2, 3]}
    own |= {"penalty.source": "docs/examples/squared_risk.py", "method": "lagrangian"}
    for more in ({}, {"method": "sac"}, own):
        params, _ = settle(values | more)
        assert params.penalty.cost_limit == params.evaluate.cost_limit == 7
    assert params.penalty.gains == [1, 2, 3] and not capsys.readouterr().err
    with pytest.raises(SaferlError, match="a share of episodes"):
        settle(toy("Tolls") | {"penalty.cost_limit": 25})


@pytest.mark.parametrize(
    ("figures", "others", "words"),
    [
        ({"stall_rate": 1.0}, {}, "stalls in 100.0% of episodes"),
        ({}, {"controller": FIGURES | {"return": 9.0}}, "against the controller's 9.00"),
        ({"intervention_rate": 0.56}, {"online_unshielded": {}}, "overrules 56.0% of its steps"),
    ],
)
def test_a_safe_agent_of_no_use_is_called_poor(figures, others, words):
    first, second = judged(figures, certificate={"online": PASSED}, **others).lines()
    assert "FIT to use" in first and "POOR" in second and words in second
    assert judged().lines()[1] == "  Performance: a return of 5.00 (4.00 to 6.00)."


def test_the_return_on_safety_gymnasium_stands_beside_that_on_fast():
    there = FIGURES | {"return": 5.5, "return_lower95": 3.0, "return_upper95": 8.0}
    said = judged(reference=there).lines()[1]
    assert "5.00 (4.00 to 6.00), and 5.50 (3.00 to 8.00) on safety-gymnasium's own physics" in said


def test_a_failed_calibration_or_an_episode_of_unknown_length_shows_nothing():
    assert judged(training={"calibration_passed": False}).standing == "NOT SHOWN"
    cut = judged({"cut_at_a_guess": True}, certificate={"online": PASSED})
    assert cut.standing == "NOT SHOWN" and "set env.max_episode_steps" in cut.words


@pytest.mark.parametrize(("crashes", "standing"), [(0, "FIT"), (2, "NOT SHOWN"), (30, "NOT FIT")])
@pytest.mark.parametrize("place", ["reference", "shifts"])
def test_crashes_elsewhere_are_named_and_can_overrule_a_certificate(place, crashes, standing):
    there = FIGURES | {"episodes": 100, "violating_episodes": crashes}
    there["violation_rate"] = crashes / 100
    elsewhere = {place: {"late": there} if place == "shifts" else there}
    verdict = judged(certificate={"online": PASSED}, **elsewhere)
    assert verdict.standing == standing and (f"{crashes} of 100" in verdict.words) == bool(crashes)
