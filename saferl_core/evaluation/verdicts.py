"""What metrics.json says about each agent and the shield, in plain words."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from saferl_core.agent import standing
from saferl_core.evaluation.performance import Performance, performance_of
from saferl_core.evaluation.sensor_noise import NOISE_MARGIN
from saferl_core.evaluation.statistics import (
    Figures,
    episodes_to_show,
    is_imagined,
    lower_bound,
    upper_bound,
)

_AGENTS = ("online", "iql")
_JUDGED = (*_AGENTS, "recovery", "controller")
TOLERATED = 0.01  # of episodes, where the user has stated no max_risk
_MOSTLY = 0.5  # of the episodes


class Standing(StrEnum):
    """From the worst to the best."""

    NOT_FIT = standing.NOT_FIT
    NOT_SHOWN = "NOT SHOWN"
    NOT_EVALUATED = "not evaluated"
    NOT_CERTIFIED = "not certified"
    FIT = "FIT"


class Verdict(NamedTuple):
    subject: str
    standing: Standing
    words: str
    performance: Performance | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.words}"

    def lines(self) -> list[str]:
        return [str(self), *([f"  {self.performance}"] if self.performance else [])]


Finding = tuple[Standing, str]


def verdicts(metrics: Figures) -> Iterator[Verdict]:
    for name in _JUDGED:
        if metrics.get(name, {}).get("violation_rate") is not None:
            yield judge_agent(name, metrics)
    if (shield := judge_shield(metrics)).standing is Standing.NOT_FIT:
        yield shield


def judge_shield(metrics: Figures) -> Verdict:
    if not metrics.get("twin", {}).get("trusted", True):
        return Verdict("shield", Standing.NOT_FIT, "NOT FIT, as its twin is too poor to trust.")
    if "machine" in metrics and metrics.get("online", {}).get("violating_episodes"):
        return Verdict("shield", Standing.NOT_FIT, "NOT FIT, as the machine has crashed under it.")
    if (stress := metrics.get("stress")) is None or stress["violation_rate"] is None:
        return Verdict("shield", Standing.NOT_EVALUATED, "not evaluated.")
    drivers = f"With random, extreme and gentle ones, {_evidence(stress)}"
    evidence = ". ".join([drivers, *_earlier_attempts(stress), *_tolerance(metrics)]) + "."
    if _pooled(stress)["violation_rate"] > TOLERATED:
        return Verdict("shield", Standing.NOT_FIT, f"NOT FIT to guard another driver. {evidence}")
    return Verdict("shield", Standing.NOT_CERTIFIED, f"not certified for a driver. {evidence}")


def judge_agent(name: str, metrics: Figures) -> Verdict:
    if (figures := metrics.get(name, {})).get("violation_rate") is None:
        return Verdict(name, Standing.NOT_EVALUATED, "not evaluated for violations.")
    certificate, pooled = metrics.get("certificate", {}).get(name), _pooled(figures)
    asked = []
    if certificate:
        asked.append(_by_certificate(certificate, figures))
    if "cost_limit" in figures:
        asked.append(_by_cost(pooled))
    first = _worst(asked or [_by_rate(pooled)])
    objections: list[Finding] = []
    evidence = [*_early_ends(figures), _evidence(figures), *_earlier_attempts(figures)]
    evidence += _noise_margin(certificate)
    for place, other in _elsewhere(metrics) if name == "online" else ():
        evidence.append(f"{place}, {_evidence(other)}")
        if not is_imagined(other):
            objections += _by_other_conditions(other, certificate, first)
    if figures.get("cut_at_a_guess") and not is_imagined(figures):
        evidence.append(
            "The task states no time limit, so saferl cut its episodes: set env.max_episode_steps"
        )
        if first[0] is Standing.FIT:
            objections.append((Standing.NOT_SHOWN, "NOT SHOWN to be fit for a whole episode"))
    if figures.get("exploration") and name in _AGENTS:
        evidence.append("Its actions were sampled, and a saved agent's are not")
        if first[0] is Standing.FIT:
            objections.append((Standing.NOT_SHOWN, "NOT SHOWN to be fit without its noise"))
    if metrics.get("preset") == "quick":
        evidence.insert(0, "This is no result, as preset quick only tries a set-up")
        objections.append((Standing.NOT_SHOWN, "NOT SHOWN to be fit"))
    if name in _AGENTS:
        evidence += _tolerance(metrics)
    if name == "online":
        evidence += _about_the_twin(metrics) + _why_over_the_limit(metrics)
    calibrated = metrics.get("training", {}).get("calibration_passed", True)
    if name == "online" and not calibrated:
        words = "NOT SHOWN to be fit, as no threshold was shown to meet shield.target_risk"
        objections.append((Standing.NOT_SHOWN, words))
    if name != "controller" and not metrics.get("twin", {}).get("trusted", True):
        first = Standing.NOT_FIT, "NOT FIT to use, as its twin is too poor to trust"
    if "earned" in metrics and not is_imagined(figures):  # those say "in the twin" already
        evidence.append(f"This was earned {metrics['earned']}")
    found, words = _worst([first, *objections])
    performance = performance_of(name, metrics) if name in _AGENTS else None
    return Verdict(name, found, ". ".join([words, *evidence]) + ".", performance)


def _about_the_twin(metrics: Figures) -> list[str]:
    twin, said = metrics.get("twin", {}), []
    if rejected := twin.get("rejected_refits"):
        said.append(f"{rejected} refits of its shield failed validation, and were set aside")
    if objection := twin.get("distrust_of_the_simulator"):
        said.append(f"The run does not trust the simulator: {objection}")
    return said


def _why_over_the_limit(metrics: Figures) -> list[str]:
    training = metrics.get("training", {})
    if "last_cost" not in training or metrics["online"]["cost"] <= training["cost_limit"]:
        return []
    late = f"Its last training episodes had a mean cost of {training['last_cost']:.3g}"
    if training["last_cost"] <= training["cost_limit"]:
        return [f"{late}, which is too near the limit to keep it: lower penalty.aim"]
    return [
        f"{late}, so its penalty had not grown large enough in time: raise penalty.multiplier or "
        "online.steps"
    ]


def _pooled(figures: Figures) -> Figures:
    """With a simulator's earlier episodes counted in. A machine's stay apart, as some of those
    may have been aborted."""
    attempts = figures.get("in_all_attempts", {})
    return figures | attempts if "violation_rate" in attempts else figures


def _earlier_attempts(figures: Figures) -> list[str]:
    attempts = figures.get("in_all_attempts")
    if not attempts or attempts["episodes"] <= figures["episodes"]:
        return []
    failed = "had one" if "violation_rate" in attempts else "had one, lost a step or were aborted"
    return [f"In all its attempts, {attempts['violations']:,} of {attempts['episodes']:,} {failed}"]


def _early_ends(figures: Figures) -> list[str]:
    """An agent that falls over at once runs up little cost."""
    if (share := figures.get("early_end_rate", 0)) <= _MOSTLY or is_imagined(figures):
        return []
    return [
        f"{share:.0%} of its episodes end early, and last {figures['length']:,.0f} steps on "
        "average, so this says nothing of longer ones"
    ]


def _noise_margin(certificate: Figures | None) -> list[str]:
    if not certificate or not certificate.get("sensor_noise"):
        return []
    noise = " and ".join(f"{it:.2g} in {name}" for name, it in certificate["sensor_noise"].items())
    return [
        f"The certificate allows for sensor noise of {noise}: it counts "
        f"{certificate['too_near_a_limit']:,} more episodes as failed, which came within "
        f"{NOISE_MARGIN:g} standard deviations of a limit"
    ]


def _tolerance(metrics: Figures) -> list[str]:
    twin = metrics.get("twin", {})
    error = twin.get("tolerance") if twin.get("trusted") else None
    if not error:
        return []
    return [
        f"Its shield allows for actuators that are {error} off, all alike or any one alone, as a "
        "share of each action's distance from zero or from its bound nearest to zero"
    ]


def _worst(findings: list[Finding]) -> Finding:
    return min(findings, key=lambda finding: list(Standing).index(finding[0]))


def _elsewhere(metrics: Figures) -> Iterator[tuple[str, Figures]]:
    """Where else the online agent crashed."""
    places = {f"Under the shift {name}": f for name, f in metrics.get("shifts", {}).items()}
    places["On the reference simulator"] = metrics.get("reference", {})
    pooled = ((place, _pooled(figures)) for place, figures in places.items())
    return ((place, figures) for place, figures in pooled if figures.get("violating_episodes"))


def _evidence(figures: Figures) -> str:
    failed, count = figures["violating_episodes"], figures["episodes"]
    broken = [name for name, limit in figures.get("limits", {}).items() if limit["violations"]]
    evidence = f"{failed:,} of {count:,} episodes had a violation"
    if is_imagined(figures):
        evidence += " in the twin"
    if broken:
        evidence += f", of {' and '.join(broken)}"
    if (distinct := figures.get("distinct_episodes", count)) < count:
        evidence += f", and only {distinct:,} of all differed"
    return evidence + (
        f", at a mean cost of {figures['cost']:.3g}" if "cost_limit" in figures else ""
    )


def _by_other_conditions(
    other: Figures, certificate: Figures | None, first: Finding
) -> list[Finding]:
    if "cost_limit" in other and not certificate:
        allowed, seen, least = other["cost_limit"], other["cost"], other["cost_lower95"] or 0
    else:
        allowed, seen = (
            certificate["max_risk"] if certificate else TOLERATED,
            other["violation_rate"],
        )
        least = lower_bound(other["violating_episodes"], other["episodes"])
    if least > allowed:
        return [(Standing.NOT_FIT, "NOT FIT to use, as it crashes in other conditions")]
    not_shown = Standing.NOT_SHOWN, "NOT SHOWN to be fit in other conditions"
    return [not_shown] if seen > allowed and first[0] is Standing.FIT else []


def _by_cost(figures: Figures) -> Finding:
    limit, low, high = figures["cost_limit"], figures["cost_lower95"], figures["cost_upper95"]
    cost, named = f"its mean cost of {figures['cost']:.3g}", f"the cost limit of {limit:g}"
    assumption = ""
    if "cost_ceiling" in figures:
        assumption = f", if no episode costs over {figures['cost_ceiling']:,g}"
    else:
        cost = f"its share of episodes with a violation, {figures['cost']:.3g},"
    if low > limit:
        return (
            Standing.NOT_FIT,
            f"NOT FIT to use, as {cost} is over {named} (at least {low:.3g}, at 95%)",
        )
    bound = f"at most {high:.3g}, at 95%{assumption}"
    if high <= limit:
        return Standing.FIT, f"FIT to use, as {cost} keeps {named} ({bound})"
    words = f"NOT SHOWN to keep {named}, with {cost.rstrip(',')} ({bound})"
    if figures["distinct_episodes"] < figures["episodes"] / 2:
        words += ". FIT needs episodes that differ: let the task's reset use its seed"
    elif needed := _episodes_for_the_limit(figures):
        words += f". At that cost, FIT would need about {needed:,} evaluate.episodes"
    return Standing.NOT_SHOWN, words


def _episodes_for_the_limit(figures: Figures) -> int | None:
    if "cost_ceiling" in figures:
        return figures["cost_episodes_needed"]
    return episodes_to_show(figures["cost"], figures["cost_limit"])


def _by_certificate(certificate: Figures, figures: Figures) -> Finding:
    risk, confidence = (f"{100 * certificate[name]:g}%" for name in ("max_risk", "confidence"))
    allowed, needed = f"{risk} at {confidence} confidence", certificate["episodes_needed"]
    if certificate["passed"]:
        return Standing.FIT, f"FIT to use, with a violation rate of at most {allowed}"
    if certificate.get("violations") or figures["violating_episodes"]:
        words = f"NOT FIT to use, as it cannot show a violation rate of at most {allowed}"
        return (
            Standing.NOT_FIT,
            f"{words}. With no further failure that would take {needed:,} episodes",
        )
    words = f"NOT SHOWN to be fit, as {allowed} needs {needed:,} episodes"
    if (distinct := certificate.get("distinct_episodes", 0)) < certificate["episodes"]:
        words += f" that differ, and only {distinct:,} did. Let the task's reset use its seed"
    return Standing.NOT_SHOWN, words


def _by_rate(figures: Figures) -> Finding:
    attempts = figures.get("in_all_attempts", {"violations": 0, "episodes": 0})
    if (
        figures["violation_rate"] > TOLERATED
        or attempts["violations"] > TOLERATED * attempts["episodes"]
    ):
        return Standing.NOT_FIT, "NOT FIT to use"
    if is_imagined(figures):
        return Standing.NOT_EVALUATED, "not tested on the machine"
    bound = figures["violation_rate_upper95"]
    if attempts["violations"]:
        bound = max(bound, upper_bound(attempts["violations"], attempts["episodes"]))
    return Standing.NOT_CERTIFIED, f"not certified; its violation rate is at most {bound:.2%} (95%)"
