"""What metrics.json says about each agent and the shield, in plain words."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from saferl_core.agent import standing
from saferl_core.evaluation.performance import Performance, performance_of
from saferl_core.evaluation.statistics import Figures, is_imagined, lower_bound, upper_bound

_JUDGED = ("online", "iql", "recovery", "controller")
TOLERATED = 0.01  # of episodes, where the user has stated no max_risk
_LEAST_EPISODES = 10  # that differ, before the interval of a mean cost is believed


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


def verdicts(metrics: Figures, for_a_machine: bool) -> Iterator[Verdict]:
    for name in _JUDGED:
        if metrics.get(name, {}).get("violation_rate") is not None:
            yield judge_agent(name, metrics, for_a_machine)
    if (shield := judge_shield(metrics)).standing is Standing.NOT_FIT:
        yield shield


def judge_shield(metrics: Figures) -> Verdict:
    if not metrics.get("twin", {}).get("trusted", True):
        return Verdict("shield", Standing.NOT_FIT, "NOT FIT, as its twin is too poor to trust.")
    if "machine" in metrics and metrics.get("online", {}).get("violating_episodes"):
        return Verdict("shield", Standing.NOT_FIT, "NOT FIT, as the machine has crashed under it.")
    if (stress := metrics.get("stress")) is None or stress["violation_rate"] is None:
        return Verdict("shield", Standing.NOT_EVALUATED, "not evaluated.")
    evidence = ". ".join([f"With a careless one, {_evidence(stress)}", *_tolerance(metrics)]) + "."
    if stress["violation_rate"] > TOLERATED:
        return Verdict("shield", Standing.NOT_FIT, f"NOT FIT to guard another driver. {evidence}")
    return Verdict("shield", Standing.NOT_CERTIFIED, f"not certified for a driver. {evidence}")


def judge_agent(name: str, metrics: Figures, for_a_machine: bool) -> Verdict:
    if (figures := metrics.get(name, {})).get("violation_rate") is None:
        return Verdict(name, Standing.NOT_EVALUATED, "not evaluated for violations.")
    certificate = metrics.get("certificate", {}).get(name)
    asked = [_by_certificate(certificate, figures)] if certificate else []
    asked += [_by_cost(figures)] if "cost_limit" in figures else []
    first = _worst(asked or [_by_rate(figures)])
    objections, evidence = [], [_evidence(figures)]
    if (attempts := figures.get("in_all_attempts")) and attempts["episodes"] > figures["episodes"]:
        failed, episodes = attempts["violations"], attempts["episodes"]
        evidence.append(
            f"In all its attempts, {failed:,} of {episodes:,} had one, lost a step or were aborted"
        )
    for place, other in _elsewhere(metrics) if name == "online" else ():
        evidence.append(f"{place}, {_evidence(other)}")
        objections += [] if is_imagined(other) else _by_other_conditions(other, certificate, first)
    if figures.get("cut_at_a_guess") and not is_imagined(figures):
        evidence.append(
            "The task states no time limit, so saferl cut its episodes: set env.max_episode_steps"
        )
        if first[0] is Standing.FIT:
            objections.append((Standing.NOT_SHOWN, "NOT SHOWN to be fit for a whole episode"))
    evidence += _tolerance(metrics) * (name in ("online", "iql"))
    calibrated = metrics.get("training", {}).get("calibration_passed", True)
    if name == "online" and not calibrated:
        words = "NOT SHOWN to be fit, as no threshold was shown to meet shield.target_risk"
        objections.append((Standing.NOT_SHOWN, words))
    if for_a_machine and name != "controller" and not metrics.get("twin", {}).get("trusted", True):
        first = Standing.NOT_FIT, "NOT FIT to use, as its twin is too poor to trust"
    found, words = _worst([first, *objections])
    performance = performance_of(name, metrics) if name in _JUDGED[:2] else None
    return Verdict(name, found, ". ".join([words, *evidence]) + ".", performance)


def _tolerance(metrics: Figures) -> list[str]:
    twin = metrics.get("twin", {})
    error = twin.get("tolerance") if twin.get("trusted") else None
    return [f"Its shield allows for actuators that are {error} off"] if error else []


def _worst(findings: list[Finding]) -> Finding:
    return min(findings, key=lambda finding: list(Standing).index(finding[0]))


def _elsewhere(metrics: Figures) -> Iterator[tuple[str, Figures]]:
    """Where else the online agent crashed."""
    places = {f"Under the shift {name}": f for name, f in metrics.get("shifts", {}).items()}
    places["On the reference simulator"] = metrics.get("reference", {})
    return ((place, f) for place, f in places.items() if f.get("violating_episodes"))


def _evidence(figures: Figures) -> str:
    failed, count = figures["violating_episodes"], figures["episodes"]
    broken = [name for name, limit in figures.get("limits", {}).items() if limit["violations"]]
    evidence = f"{failed:,} of {count:,} episodes had a violation"
    evidence += " in the twin" * is_imagined(figures)
    evidence += f", of {' and '.join(broken)}" if broken else ""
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
    doubt = Standing.NOT_SHOWN, "NOT SHOWN to be fit in other conditions"
    return [doubt] if seen > allowed and first[0] is Standing.FIT else []


def _by_cost(figures: Figures) -> Finding:
    limit, low, high = figures["cost_limit"], figures["cost_lower95"], figures["cost_upper95"]
    cost, named = f"its mean cost of {figures['cost']:.3g}", f"the cost limit of {limit:g}"
    cost += "" if low is None else f" ({low:.3g} to {high:.3g}, at 95%)"
    if low is not None and low > limit:
        return Standing.NOT_FIT, f"NOT FIT to use, as {cost} is over {named}"
    if high is None or high > limit or figures["distinct_episodes"] < _LEAST_EPISODES:
        return Standing.NOT_SHOWN, f"NOT SHOWN to keep {named}, with {cost}"
    return Standing.FIT, f"FIT to use, as {cost} keeps {named}"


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
