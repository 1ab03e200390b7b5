"""The `evaluate` stage's work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import warn
from saferl_core.common.files import write_json
from saferl_core.common.records import Record
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import describe_reference
from saferl_core.envs.interface import CannotRender
from saferl_core.evaluation import maps, plots
from saferl_core.evaluation.report import write_report
from saferl_core.evaluation.statistics import Figures, summarise
from saferl_core.evaluation.tables import HEADINGS, print_table, result_rows, write_csv
from saferl_core.evaluation.trials import Bench, deployed
from saferl_core.evaluation.video import record_videos
from saferl_core.rollout.actors import Actor, recovery_actor, task_actor
from saferl_core.rollout.episodes import Episodes
from saferl_core.runtime.progress import Progress


def evaluate(
    bench: Bench,
    agents: dict[str, Agent | None],
    shield: Agent | None,
    records: Sequence[Record],
    params: Mapping[str, Any],
    out: Path,
) -> None:
    """`records` are those of the four earlier stages, and `params` what this one read."""
    task, played = bench.task, _play_all(bench, agents, shield)
    groups = {name: summarise(episodes, task.has_cost) for name, episodes in played.items()}
    totals = _totals(records)
    for folder in ("plots", "videos"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    write_json(out / "metrics.json", groups | totals)
    _write_tables(out, played, records[2])

    figures = {"agents": plots.comparison(groups, task.has_cost)}
    if records[2].curve:
        figures["learning"] = plots.learning(records[2].curve)
    if groups and (agent := agents["online"] or agents["iql"]):
        figures |= _closer_look(bench, agent)
        _try_video(bench, agent, out / "videos")
    for name, figure in figures.items():
        figure.savefig(out / "plots" / f"{name}.png")
    write_report(out, task, groups, totals, records, params)

    print_table(HEADINGS, result_rows(groups))
    for name, total in totals.items() if task.has_cost else ():
        print(f" {name}: {total['violations']:,} violations in {total['steps']:,} steps")
    if (groups.get("online", {}).get("intervention_rate") or 0) > 0.5:
        warn(
            "The shield overrules most actions, so the task policy has little say. "
            "Raise shield.threshold, or lower critic.expectile."
        )
    print(f" report: {out / 'report.html'}")


def _play_all(
    bench: Bench, agents: dict[str, Agent | None], shield: Agent | None
) -> dict[str, Episodes]:
    settings, played = bench.settings, {}
    lineup: dict[str, Actor] = {}
    for name, agent in agents.items():
        if agent is not None:
            lineup[name] = deployed(agent)
            if agent.shield is not None:
                lineup[f"{name}_unshielded"] = task_actor(agent)
    if shield and shield.safety and shield.safety.recovery:
        lineup["recovery"] = recovery_actor(shield)
    trials = [(bench, settings.episodes, lineup)]
    if settings.reference_episodes and "online" in lineup:
        reference = describe_reference(bench.task, bench.env)
        trials.append(
            (
                replace(bench, task=reference),
                settings.reference_episodes,
                {"reference": lineup["online"]},
            )
        )
    done, total = 0, sum(count * len(entrants) for _, count, entrants in trials)
    with Progress("evaluate", total, "episodes") as progress:
        for place, count, entrants in (trial for trial in trials if trial[1]):
            with place.envs(count) as envs:
                for name, actor in entrants.items():
                    played[name] = place.play(envs, actor, count)
                    progress.update(done := done + count, {})
    return played


def _totals(records: Sequence[Record]) -> dict[str, Figures]:
    """Offline crashes count only against a method that learned from them."""
    sampled, pretrained, trained, _ = records
    used = not sampled.skipped and not pretrained.skipped
    unused: Figures = {"steps": 0, "violations": 0 if sampled.task.has_cost else None}
    offline = {"offline_data": sampled.summary if used else unused}
    return offline if trained.skipped else {"training": trained.summary} | offline


def _write_tables(out: Path, played: dict[str, Episodes], trained: Record) -> None:
    columns = list(next(iter(played.values()), {}))
    rows = (
        [name, *(int(value) if value.is_integer() else value for value in row)]
        for name, episodes in played.items()
        for row in zip(*(episodes[column].tolist() for column in columns), strict=True)
    )
    write_csv(out / "episodes.csv", ["agent", *columns], rows)
    names = ["step", "return", "violations"]
    curve = ([point.get(name) for name in names] for point in trained.curve if "return" in point)
    write_csv(out / "plots" / "training.csv", names, curve)


def _closer_look(bench: Bench, agent: Agent) -> dict[str, Figure]:
    figures = {}
    if bench.settings.report_episodes:
        series: dict[str, dict[float, Figures]] = defaultdict(dict)
        for varied, value, results in bench.sensitivity(agent):
            series[varied][value] = results
        if "threshold" in series:
            figures["thresholds"] = plots.thresholds(series.pop("threshold"))
        figures["noise"] = plots.robustness(series, bench.task.has_cost)
    if backend_of(bench.task).has_map:
        figures["paths"] = maps.paths(bench, agent)
        if agent.safety is not None:
            figures["risk"] = maps.risk(bench, agent)
    return figures


def _try_video(bench: Bench, agent: Agent, folder: Path) -> None:
    if bench.settings.video_episodes:
        try:
            record_videos(bench, agent, folder)
        except CannotRender as error:
            warn(f"No video was made; the metrics are complete. {error}")
