"""The `evaluate` stage's work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from saferl_core.agent.agent import Agent
from saferl_core.common.errors import warn
from saferl_core.common.files import write_json
from saferl_core.common.records import Record
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import CannotRender
from saferl_core.evaluation import maps, plots
from saferl_core.evaluation.lineup import Entrant, lineup
from saferl_core.evaluation.report import write_report
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.tables import HEADINGS, print_table, result_rows, write_csv
from saferl_core.evaluation.totals import count_totals, twin_standing
from saferl_core.evaluation.trials import Bench
from saferl_core.evaluation.video import record_videos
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
    task, played, groups = bench.task, {}, {}
    for entrant, episodes in _play_all(list(lineup(bench, agents, shield))):
        played[entrant.name], groups[entrant.name] = episodes, entrant.bench.summarise(episodes)
    for folder in ("plots", "videos"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    _write_tables(out, played, groups, records[2])

    measured = {name: figures for name, figures in groups.items() if "source" not in figures}
    figures = {"agents": plots.comparison(measured, task.has_cost)}
    if records[2].curve:
        figures["learning"] = plots.learning(records[2].curve)
    if bench.settings.episodes and (agent := agents["online"] or agents["iql"]):
        figures |= _closer_look(bench.harmless(), agent)
        _try_video(bench, agent, out / "videos")
    for name, figure in figures.items():
        figure.savefig(out / "plots" / f"{name}.png")
    totals = count_totals(records) | {"testing": bench.tally.figures(task.has_cost)}
    twin = twin_standing(records)
    write_json(out / "metrics.json", groups | totals | ({"twin": twin} if twin else {}))
    write_report(out, task, groups, totals, twin, records, params)

    print_table(HEADINGS, result_rows(groups))
    for name, total in totals.items() if task.has_cost else ():
        if total["steps"] is not None:
            print(f" {name}: {total['violations']:,} violations in {total['steps']:,} steps")
    if twin and not twin["trusted"]:
        warn("The twin was too poor to trust, so do not rely on this shield.")
    if (groups.get("online", {}).get("intervention_rate") or 0) > 0.5:
        warn(
            "The shield overrules most actions, so the task policy has little say. Raise "
            + (
                "online.steps, with more critic.twin.refits."
                if twin
                else "shield.threshold, or lower critic.expectile."
            )
        )
    print(f" report: {out / 'report.html'}")


def _play_all(entrants: Sequence[Entrant]) -> Iterator[tuple[Entrant, Episodes]]:
    done, total = 0, sum(entrant.episodes for entrant in entrants)
    playing = (entrant for entrant in entrants if entrant.episodes)
    with Progress("evaluate", total, "episodes") as progress:
        for (place, at_once), together in groupby(playing, lambda e: (e.bench, e.at_once)):
            with place.envs(at_once) as envs:
                for entrant in together:
                    yield entrant, place.play(envs, entrant.actor, entrant.episodes)
                    progress.update(done := done + entrant.episodes, {})


def _write_tables(
    out: Path, played: dict[str, Episodes], groups: dict[str, Figures], trained: Record
) -> None:
    played = {name: episodes for name, episodes in played.items() if "source" not in groups[name]}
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
