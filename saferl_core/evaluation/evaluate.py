"""The `evaluate` stage's work."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from saferl_core.agent.agent import Agent
from saferl_core.agent.standing import Judgement, agent_hash, note_a_crash_under
from saferl_core.agent.storage import save_agent
from saferl_core.common.errors import warn
from saferl_core.common.files import write_json
from saferl_core.common.hashing import digest
from saferl_core.common.secrets import masked_params
from saferl_core.common.task import Task
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import CannotRender
from saferl_core.evaluation import maps, plots
from saferl_core.evaluation.attempts import TOO_NEAR, with_earlier_attempts
from saferl_core.evaluation.certificate import TrackRecord, certify, trials_of
from saferl_core.evaluation.lineup import Entrant, lineup
from saferl_core.evaluation.logs import logs_verdict
from saferl_core.evaluation.playing import Played, play_all
from saferl_core.evaluation.recorder import episodes_of, explain_crashes
from saferl_core.evaluation.report import write_report
from saferl_core.evaluation.sensitivity import Series, begin_sensitivity
from saferl_core.evaluation.sensor_noise import are_too_near, sensor_noise
from saferl_core.evaluation.statistics import Figures, is_imagined
from saferl_core.evaluation.tables import result_rows
from saferl_core.evaluation.totals import EarlierStages, normalised
from saferl_core.evaluation.trials import Bench
from saferl_core.evaluation.verdicts import Standing, Verdict, judge_shield, verdicts
from saferl_core.evaluation.video import record_videos
from saferl_core.evaluation.writing import nested, say, summary_of, write_tables
from saferl_core.hardware.log_file import count_files
from saferl_core.hardware.machine import Machine
from saferl_core.hardware.stage_log import StageLog
from saferl_core.hardware.trials import Trials
from saferl_core.runtime.blocks import BlockCache


@dataclass
class Evaluation:
    bench: Bench
    agents: dict[str, Agent | None]
    guarded: Agent | None  # a shield with no task policy
    earlier: EarlierStages
    block_cache: BlockCache
    out: Path
    real_steps: Transitions | None = None  # of a machine, which its sensors are held against
    training_steps: Transitions | None = None  # some of them, if the task has limits

    def run(
        self, params: Mapping[str, Any], logs: Figures | None = None
    ) -> tuple[list[Verdict], dict[str, Judgement]]:
        """`params` are what the stage read, and `logs` the figures from held-out logs."""
        bench, task = self.bench, self.bench.task
        agent = self.agents["online"] or self.agents["iql"]
        sensitivity = begin_sensitivity(bench.harmless(), agent, self.block_cache)
        entrants, played, groups = list(lineup(bench, self.agents, self.guarded)), {}, {}
        certificates = {}
        for entrant, result in play_all(entrants, self.block_cache, self._prepare):
            played[entrant.name] = result
            groups[entrant.name] = figures = entrant.bench.summarise(result.episodes)
            if entrant.model is None or not task.has_cost:
                continue
            record = self._record_of(entrant, result)
            if record.figures["episodes"] > figures["episodes"] or entrant.bench.is_the_machine:
                figures["in_all_attempts"] = record.figures
            if bench.settings.max_risk and entrant.name in self.agents and not is_imagined(figures):
                certificates[entrant.name] = certify(entrant.model, record, task, bench.settings)
        for name in ("iql", "iql_unshielded"):
            if name in groups and not is_imagined(groups[name]):
                groups[name] |= normalised(groups[name], self.earlier.iql)
        series = sensitivity()
        for folder in ("models", "plots", "videos", "traces"):
            (self.out / folder).mkdir(parents=True, exist_ok=True)
        write_tables(self.out, task, played, groups, self.earlier.trained)
        for name, figure in self._figures(played, groups, series).items():
            figure.savefig(self.out / "plots" / f"{name}.png")
        if bench.settings.episodes and agent:
            self._look_closer(agent)
        totals = self.earlier.totals() | {"testing": bench.counter.figures(task.has_cost)}
        optional: dict[str, Any] = {
            "twin": self.earlier.twin(),
            "certificate": certificates,
            "logs": logs,
        }
        optional["earned"] = _where_it_is_earned(task)
        optional["preset"] = params["preset"]
        if isinstance(bench.counter, StageLog):
            optional["machine"] = asdict(count_files(bench.counter.step_log.files()))
        metrics = nested(groups | totals) | {k: v for k, v in optional.items() if v}
        write_json(self.out / "metrics.json", metrics)
        write_json(self.out / "summary.json", summary_of(metrics))
        judged = list(verdicts(metrics))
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
        judgements = self._judgements(metrics, judged)
        self._write_models(judgements)
        return judged, judgements

    def _trials(self) -> Trials | None:
        bench, online = self.bench, self.agents["online"]
        if online is None or not isinstance(bench.counter, StageLog):
            return None
        return trials_of(bench.counter.step_log, online, bench.task, bench.settings)

    def _prepare(self, machine: Machine, entrant: str) -> None:
        if machine.driver == entrant:
            return
        assert self.real_steps is not None
        machine.watch_sensors(self.real_steps)
        machine.driver, machine.trials, machine.on_a_crash = entrant, None, None
        if entrant == "online" and (agent := self.agents["online"]):
            machine.trials, machine.on_a_crash = self._trials(), partial(note_a_crash_under, agent)

    def _record_of(self, entrant: Entrant, played: Played) -> TrackRecord:
        """Of its model under these conditions, with the episodes of earlier evaluations."""
        bench, noise = entrant.bench, {}
        assert entrant.model is not None
        if played.first_steps is not None and bench.task.limits and not bench.imagined:
            noise = sensor_noise(bench.task, self._with_training_steps(played.first_steps))
        episodes = played.episodes | {TOO_NEAR: are_too_near(played.episodes, noise)}
        conditions = [self._conditions(bench), entrant.name, entrant.conditions]
        episodes = with_earlier_attempts(
            episodes, bench.seed, agent_hash(entrant.model), conditions
        )
        trials = self._trials() if bench.is_the_machine else None
        return TrackRecord.of(episodes, bench.task, bench.settings.cost_limit, noise, trials)

    def _with_training_steps(self, traces: Transitions) -> Transitions:
        """A few episodes may be too little to tell a sensor's noise by."""
        if self.training_steps is None:
            return traces
        extras = {name: traces.extras[name] for name in self.training_steps.extras}
        traces = replace(traces, episode=-1 - traces.episode, extras=extras)
        return Transitions.concatenate([traces, self.training_steps])

    def _conditions(self, bench: Bench) -> str:
        noise = bench.settings.observation_noise, bench.settings.action_noise
        files = sorted(self.earlier.trained.files.values())
        return digest(
            [bench.task.model_dump(mode="json"), noise, bench.settings.exploration, files]
        )

    def _models(self) -> dict[str, Agent]:
        models = self.agents | {"shield": self.guarded}
        return {name: model for name, model in models.items() if model}

    def _judgements(self, metrics: Figures, judged: list[Verdict]) -> dict[str, Judgement]:
        """Under each model's hash."""
        found, models = {}, self._models()
        for verdict in [judge_shield(metrics), *judged]:
            if (
                name := verdict.subject
            ) not in models or verdict.standing is Standing.NOT_EVALUATED:
                continue
            figures = metrics.get("stress" if name == "shield" else name, {})
            attempts = figures.get("in_all_attempts", {})
            on_the_machine = self.bench.is_the_machine and name == "online"
            found[agent_hash(models[name])] = Judgement(
                standing=verdict.standing,
                words=verdict.words,
                certificate=metrics.get("certificate", {}).get(name),
                failures=attempts["violations"] if on_the_machine and attempts else 0,
                safe_action=self.bench.env.safe_action,
                conditions=self._conditions(self.bench),
                episodes=(attempts or figures).get("episodes", 0),
            )
        return found

    def _write_models(self, judgements: dict[str, Judgement]) -> None:
        """The copies to take away, which carry their verdicts."""
        for name, model in self._models().items():
            own = {agent_hash(model), agent_hash(model.with_task_policy(None))} & judgements.keys()
            carried = {model_hash: judgements[model_hash] for model_hash in sorted(own)}
            save_agent(model, self.out / "models" / f"{name}.safetensors", carried)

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
        if backend_of(bench.task).has_map and not bench.task.wrapper:
            self._copy(
                self.block_cache.files("maps", bench.counter, partial(self._draw_maps, agent)),
                "plots",
            )
        if count := bench.settings.video_episodes:
            try:
                film = partial(record_videos, bench, agent)
                self._copy(self.block_cache.files(["videos", count], bench.counter, film), "videos")
            except CannotRender as error:
                warn(f"No video was made; the metrics are complete. {error}")

    def _draw_maps(self, agent: Agent, folder: Path) -> None:
        maps.paths(self.bench, agent).savefig(folder / "paths.png")
        if agent.safety is not None:
            maps.risk(self.bench, agent).savefig(folder / "risk.png")

    def _copy(self, block: Path, folder: str) -> None:
        shutil.copytree(
            block, self.out / folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
        )


def _where_it_is_earned(task: Task) -> str:
    if not backend_of(task).runs:
        return "in a twin of logs"
    return f"on the machine {task.id}" if task.real else f"in the simulator {task.id}"
