"""The `evaluate` stage's work."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import warn
from saferl_core.common.records import Record
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import CannotRender
from saferl_core.evaluation import maps, plots
from saferl_core.evaluation.certificate import certify, verdicts
from saferl_core.evaluation.lineup import Entrant, lineup
from saferl_core.evaluation.logs import logs_verdict
from saferl_core.evaluation.recorder import Recorder
from saferl_core.evaluation.report import write_report
from saferl_core.evaluation.sensitivity import Series, begin_sensitivity
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.tables import result_rows
from saferl_core.evaluation.totals import count_totals, twin_standing
from saferl_core.evaluation.trials import Bench
from saferl_core.evaluation.video import record_videos
from saferl_core.evaluation.writing import say, write_metrics, write_tables
from saferl_core.rollout.episodes import Episodes
from saferl_core.runtime.progress import Progress


def evaluate(
    bench: Bench,
    agents: dict[str, Agent | None],
    shield: Agent | None,
    records: Sequence[Record],
    params: Mapping[str, Any],
    out: Path,
    logs: Figures | None = None,
) -> None:
    """`records` are those of the four earlier stages, and `params` what this one read.
    `logs` are the figures from held-out logs."""
    task, played, groups, recorder = bench.task, {}, {}, Recorder(bench.task)
    agent = agents["online"] or agents["iql"]
    sensitivity = begin_sensitivity(bench.harmless(), agent)
    for entrant, episodes in _play_all(list(lineup(bench, agents, shield)), recorder):
        played[entrant.name], groups[entrant.name] = episodes, entrant.bench.summarise(episodes)
    for folder in ("plots", "videos"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    write_tables(out, played, groups, records[2])

    measured = {name: figures for name, figures in groups.items() if "source" not in figures}
    figures = {"agents": plots.comparison(measured, task.has_cost)}
    series = sensitivity()
    if records[2].curve:
        figures["learning"] = plots.learning(records[2].curve)
    if measured and task.has_cost and not bench.env.violation_ends_episode:
        limited = records[2].params["penalty.type"] == "cost_limit"
        limit = records[2].params["penalty.cost_limit"] if limited else None
        figures["costs"] = plots.costs(measured, limit)
    if "online" in groups and task.limit_names:
        figures["margins"] = plots.margins(task.limit_names, recorder.margins())
    if bench.settings.episodes and agent:
        figures |= _closer_look(bench, agent, series)
        _try_video(bench, agent, out / "videos")
    for name, figure in figures.items():
        figure.savefig(out / "plots" / f"{name}.png")

    totals = count_totals(records) | {"testing": bench.tally.figures(task.has_cost)}
    twin, certificates = twin_standing(records), certify(agents, groups, task, bench.settings)
    verdict = [*verdicts(groups, certificates), *([logs_verdict(logs)] if logs else [])]
    write_metrics(out, groups | totals, {"twin": twin, "certificate": certificates, "logs": logs})
    findings = {
        "totals": totals,
        "twin": twin,
        "logs": logs,
        "certificates": certificates,
        "verdicts": verdict,
        "crashes": recorder.crashes(agents["online"]) if agents["online"] else [],
        "thresholds": result_rows({f"{t:g}": f for t, f in series.get("threshold", {}).items()}),
    }
    write_report(out, task, groups, findings, records, params)
    say(task, groups, totals, twin)
    print(f" report: {out / 'report.html'}", *verdict, sep="\n ")


def _play_all(
    entrants: Sequence[Entrant], recorder: Recorder
) -> Iterator[tuple[Entrant, Episodes]]:
    done, total = 0, sum(entrant.episodes for entrant in entrants)
    playing = (entrant for entrant in entrants if entrant.episodes)
    with Progress("evaluate", total, "episodes") as progress:
        for (place, at_once), together in groupby(playing, lambda e: (e.bench, e.at_once)):
            with place.envs(at_once) as envs:
                for entrant in together:
                    watch = recorder if entrant.name == "online" else lambda _: None
                    yield entrant, place.play(envs, entrant.actor, entrant.episodes, watch=watch)
                    progress.update(done := done + entrant.episodes, {})


def _closer_look(bench: Bench, agent: Agent, series: Series) -> dict[str, Figure]:
    figures = {}
    if "threshold" in series:
        figures["thresholds"] = plots.thresholds(series["threshold"])
    if noises := {kind: levels for kind, levels in series.items() if kind != "threshold"}:
        figures["noise"] = plots.robustness(noises, bench.task.has_cost)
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
