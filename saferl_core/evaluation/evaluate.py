"""The `evaluate` stage's work."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from saferl_core.agent.agent import Agent
from saferl_core.agent.standing import Judgement, agent_hash, note_a_crash_under
from saferl_core.common.errors import warn
from saferl_core.common.files import write_json
from saferl_core.common.secrets import masked_params
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import CannotRender
from saferl_core.envs.machine.account import Account
from saferl_core.envs.machine.owner import Machine
from saferl_core.envs.machine.pages import count_pages
from saferl_core.envs.machine.trials import Trials
from saferl_core.evaluation import maps, plots
from saferl_core.evaluation.certificate import certify, trials_of
from saferl_core.evaluation.lineup import lineup
from saferl_core.evaluation.logs import logs_verdict
from saferl_core.evaluation.pieces import Pieces
from saferl_core.evaluation.playing import Played, play_all
from saferl_core.evaluation.recorder import episodes_of, explain_crashes
from saferl_core.evaluation.report import write_report
from saferl_core.evaluation.sensitivity import Series, begin_sensitivity
from saferl_core.evaluation.statistics import Figures, evidence_in, is_imagined
from saferl_core.evaluation.tables import result_rows
from saferl_core.evaluation.totals import EarlierStages, normalised
from saferl_core.evaluation.trials import Bench
from saferl_core.evaluation.verdicts import Standing, Verdict, judge_shield, verdicts
from saferl_core.evaluation.video import record_videos
from saferl_core.evaluation.writing import nested, say, write_tables


@dataclass
class Evaluation:
    bench: Bench
    agents: dict[str, Agent | None]
    guarded: Agent | None  # a shield with no pilot
    earlier: EarlierStages
    pieces: Pieces
    out: Path
    real_steps: Transitions | None = None  # of a machine, which its sensors are held against

    def run(
        self, params: Mapping[str, Any], logs: Figures | None = None
    ) -> tuple[list[Verdict], dict[str, Judgement]]:
        """`params` are what the stage read, and `logs` the figures from held-out logs."""
        bench, task = self.bench, self.bench.task
        agent = self.agents["online"] or self.agents["iql"]
        sensitivity = begin_sensitivity(bench.harmless(), agent, self.pieces)
        entrants, played, groups = list(lineup(bench, self.agents, self.guarded)), {}, {}
        for entrant, result in play_all(entrants, self.pieces, self._prepare):
            played[entrant.name] = result
            groups[entrant.name] = entrant.bench.summarise(result.episodes)
        for name in ("iql", "iql_unshielded"):
            if name in groups and not is_imagined(groups[name]):
                groups[name] |= normalised(
                    groups[name], self.earlier.iql, params["penalty.cost_limit"]
                )
        series = sensitivity()
        for folder in ("plots", "videos", "traces"):
            (self.out / folder).mkdir(parents=True, exist_ok=True)
        write_tables(self.out, task, played, groups, self.earlier.trained)
        for name, figure in self._figures(played, groups, series).items():
            figure.savefig(self.out / "plots" / f"{name}.png")
        if bench.settings.episodes and agent:
            self._look_closer(agent)
        totals = self.earlier.totals() | {"testing": bench.tally.figures(task.has_cost)}
        certificates = self._certificates(played, groups)
        optional = {"twin": self.earlier.twin(), "certificate": certificates, "logs": logs}
        if isinstance(bench.tally, Account):
            optional["machine"] = asdict(count_pages(bench.tally.books.pages()))
        metrics = nested(groups | totals) | {k: v for k, v in optional.items() if v}
        write_json(self.out / "metrics.json", metrics)
        judged = list(verdicts(metrics, task.is_a_machine))
        judged += [Verdict("shield", Standing.NOT_EVALUATED, logs_verdict(logs))] if logs else []
        findings = {
            "metrics": metrics,
            "verdicts": judged,
            "crashes": self._crashes(played),
            "thresholds": result_rows(
                {f"{t:g}": f for t, f in series.get("threshold", {}).items()}, task
            ),
        }
        write_report(self.out, task, groups, findings, self.earlier, masked_params(params))
        say(task, groups, totals)
        return judged, self._judgements(metrics, judged)

    def _trials(self) -> Trials | None:
        bench, online = self.bench, self.agents["online"]
        if online is None or not isinstance(bench.tally, Account):
            return None
        return trials_of(bench.tally.books, online, bench.task, bench.settings)

    def _prepare(self, machine: Machine, entrant: str) -> None:
        if machine.driver == entrant:
            return
        assert self.real_steps is not None
        machine.watch_sensors(self.real_steps)
        machine.driver, machine.trials, machine.on_a_crash = entrant, None, None
        if entrant == "online" and (agent := self.agents["online"]):
            machine.trials, machine.on_a_crash = self._trials(), partial(note_a_crash_under, agent)

    def _judgements(self, metrics: Figures, judged: list[Verdict]) -> dict[str, Judgement]:
        """Under each model's hash."""
        found, models = {}, self.agents | {"shield": self.guarded}
        for verdict in [judge_shield(metrics), *judged]:
            if (
                model := models.get(name := verdict.subject)
            ) and verdict.standing != Standing.NOT_EVALUATED:
                found[agent_hash(model)] = Judgement(
                    standing=verdict.standing,
                    words=verdict.words,
                    certificate=metrics.get("certificate", {}).get(name),
                    failures=metrics.get(name, {}).get("in_all_attempts", {}).get("violations", 0),
                )
        return found

    def _certificates(self, played: dict[str, Played], groups: dict[str, Figures]) -> Figures:
        """Only episodes on the task itself count, never those in a twin."""
        issued, settings = {}, self.bench.settings
        for name, agent in self.agents.items():
            if agent is None or name not in groups or is_imagined(groups[name]):
                continue
            trials = self._trials()
            evidence = trials.evidence() if trials else evidence_in(played[name].episodes)
            if trials:
                attempts = {"episodes": evidence.episodes, "violations": evidence.failed}
                groups[name]["in_all_attempts"] = attempts
            if settings.max_risk:
                issued[name] = certify(agent, evidence, self.bench.task, settings)
        return issued

    def _crashes(self, played: dict[str, Played]) -> list[dict[str, Any]]:
        agent = self.agents["online"]
        if agent is None or "online" not in played or played["online"].before_crashes is None:
            return []
        return explain_crashes(self.bench.task, agent, played["online"].before_crashes)

    def _figures(
        self, played: dict[str, Played], groups: dict[str, Figures], series: Series
    ) -> dict[str, Figure]:
        task, trained = self.bench.task, self.earlier.trained
        measured = {name: figures for name, figures in groups.items() if not is_imagined(figures)}
        figures = {"agents": plots.comparison(measured, task)}
        if trained.curve:
            figures["learning"] = plots.learning(trained.curve)
        if measured and task.has_cost and task.episodes_go_on:
            figures["costs"] = plots.costs(measured, self.bench.settings.cost_limit)
        traces = {n: episodes_of(s) for n in measured if (s := played[n].first_steps) is not None}
        if "online" in traces and task.limit_names:
            margins = [margins_of(task, episode) for episode in traces["online"]]
            figures["margins"] = plots.margins(task.limit_names, margins)
        if traces and task.limits:
            shown = {name: episodes[0] for name, episodes in traces.items() if name != "iql"}
            figures["episode"] = plots.episode(task, shown)
        if "threshold" in series:
            figures["thresholds"] = plots.thresholds(series["threshold"])
        if noises := {kind: levels for kind, levels in series.items() if kind != "threshold"}:
            figures["noise"] = plots.robustness(noises, task)
        return figures

    def _look_closer(self, agent: Agent) -> None:
        bench = self.bench
        if backend_of(bench.task).has_map:
            self._copy(
                self.pieces.files("maps", bench.tally, partial(self._draw_maps, agent)), "plots"
            )
        if count := bench.settings.video_episodes:
            try:
                film = partial(record_videos, bench, agent)
                self._copy(self.pieces.files(["videos", count], bench.tally, film), "videos")
            except CannotRender as error:
                warn(f"No video was made; the metrics are complete. {error}")

    def _draw_maps(self, agent: Agent, folder: Path) -> None:
        maps.paths(self.bench, agent).savefig(folder / "paths.png")
        if agent.safety is not None:
            maps.risk(self.bench, agent).savefig(folder / "risk.png")

    def _copy(self, piece: Path, folder: str) -> None:
        shutil.copytree(
            piece, self.out / folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
        )
