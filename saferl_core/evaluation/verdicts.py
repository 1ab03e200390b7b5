"""What metrics.json says about each agent and the shield, in plain words."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from saferl_core.evaluation.statistics import Figures, is_imagined, lower_bound

_JUDGED = ("online", "iql", "recovery", "controller")
TOLERATED = 0.01  # of episodes, where the user has stated no max_risk


class Standing(StrEnum):
    FIT = "FIT"
    NOT_SHOWN = "NOT SHOWN"
    NOT_FIT = "NOT FIT"
    NOT_CERTIFIED = "not certified"
    NOT_EVALUATED = "not evaluated"


class Verdict(NamedTuple):
    subject: str
    standing: Standing
    words: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.words}"


def verdicts(metrics: Figures, for_a_machine: bool) -> Iterator[Verdict]:
    for name in _JUDGED:
        if metrics.get(name, {}).get("violation_rate") is not None:
            yield judge_agent(name, metrics, for_a_machine)
    if (shield := judge_shield(metrics)).standing is Standing.NOT_FIT:
        yield shield


def judge_shield(metrics: Figures) -> Verdict:
    if not metrics.get("twin", {}).get("trusted", True):
        return Verdict("shield", Standing.NOT_FIT, "NOT FIT, as its twin is too poor to trust.")
    if (stress := metrics.get("stress")) is None or stress["violation_rate"] is None:
        return Verdict("shield", Standing.NOT_EVALUATED, "not evaluated.")
    evidence = f"With a careless one, {_evidence(stress)}."
    if stress["violation_rate"] > TOLERATED:
        return Verdict("shield", Standing.NOT_FIT, f"NOT FIT to guard another driver. {evidence}")
    return Verdict("shield", Standing.NOT_CERTIFIED, f"not certified for a driver. {evidence}")


def judge_agent(name: str, metrics: Figures, for_a_machine: bool) -> Verdict:
    if (figures := metrics.get(name, {})).get("violation_rate") is None:
        return Verdict(name, Standing.NOT_EVALUATED, "not evaluated for violations.")
    certificate = metrics.get("certificate", {}).get(name)
    standing, words = _by_certificate(certificate, figures) if certificate else _by_rate(figures)
    evidence = [_evidence(figures)]
    if (attempts := figures.get("in_all_attempts")) and attempts["episodes"] > figures["episodes"]:
        failed, episodes = attempts["violations"], attempts["episodes"]
        evidence.append(f"In all its attempts, {failed:,} of {episodes:,} had one or lost a step")
    allowed = certificate["max_risk"] if certificate else TOLERATED
    for place, other in _elsewhere(metrics) if name == "online" else ():
        evidence.append(f"{place}, {_evidence(other)}")
        if is_imagined(other) or standing is Standing.NOT_FIT:
            continue
        if lower_bound(other["violating_episodes"], other["episodes"]) > allowed:
            standing, words = Standing.NOT_FIT, "NOT FIT to use, as it crashes in other conditions"
        elif standing is Standing.FIT and other["violation_rate"] > allowed:
            standing, words = Standing.NOT_SHOWN, "NOT SHOWN to be fit in other conditions"
    if for_a_machine and name != "controller" and not metrics.get("twin", {}).get("trusted", True):
        standing, words = Standing.NOT_FIT, "NOT FIT to use, as its twin is too poor to trust"
    return Verdict(name, standing, ". ".join([words, *evidence]) + ".")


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
    return f"{evidence}, of {' and '.join(broken)}" if broken else evidence


def _by_certificate(certificate: Figures, figures: Figures) -> tuple[Standing, str]:
    risk, confidence = (f"{100 * certificate[name]:g}%" for name in ("max_risk", "confidence"))
    allowed, needed = f"{risk} at {confidence} confidence", certificate["episodes_needed"]
    if certificate["passed"]:
        return Standing.FIT, f"FIT to use, with a violation rate of at most {allowed}"
    if certificate.get("violations") or figures["violating_episodes"]:
        return (
            Standing.NOT_FIT,
            f"NOT FIT to use, as it cannot show a violation rate of at most {allowed}",
        )
    words = f"NOT SHOWN to be fit, as {allowed} needs {needed:,} episodes"
    if (distinct := certificate.get("distinct_episodes", 0)) < certificate["episodes"]:
        words += f" that differ, and only {distinct:,} did. Let the task's reset use its seed"
    return Standing.NOT_SHOWN, words


def _by_rate(figures: Figures) -> tuple[Standing, str]:
    attempts = figures.get("in_all_attempts", {"violations": 0, "episodes": 0})
    if (
        figures["violation_rate"] > TOLERATED
        or attempts["violations"] > TOLERATED * attempts["episodes"]
    ):
        return Standing.NOT_FIT, "NOT FIT to use"
    if is_imagined(figures):
        return Standing.NOT_EVALUATED, "not tested on the machine"
    bound = figures["violation_rate_upper95"]
    return Standing.NOT_CERTIFIED, f"not certified; its violation rate is at most {bound:.2%} (95%)"
