"""The online loop on a real machine: whole episodes, and all learning between them."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from saferl_core.agent.standing import note_a_crash_under
from saferl_core.agent.storage import read_agent
from saferl_core.common.records import Record
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.parquet import read_transitions
from saferl_core.datasets.past import with_past, without_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.hardware.machine import Machine
from saferl_core.learners.fallback import FallbackPolicy
from saferl_core.rollout import actors
from saferl_core.safety.twin.surprise import Expectation
from saferl_core.training.online import OnlineTraining

_MOST_SURPRISES = 8  # that each get a refit of their own; later ones wait for the schedule


class MachineTraining(OnlineTraining):
    """An episode is saved before anything is learned from it, so no stop loses it."""

    resumable = (*OnlineTraining.resumable, "learned_until", "surprises", "fallback")
    drives_a_machine = True

    def __init__(self, machine: Machine, first: Transitions, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._machine, self._first = machine, first
        machine.on_a_crash = partial(note_a_crash_under, self.agent)
        self._recovery = actors.recovery_actor(self.agent)
        self.learned_until, self.surprises = -1, 0
        self._earlier_episodes: dict[str, np.ndarray] = {}
        self.fallback = None
        from_logs = self._params.sample.files != NO_FILE  # which may have another reward
        if self._imitates and self.learner.is_off_policy and not from_logs:
            self.fallback = FallbackPolicy(self.agent, first, machine.count)

    @property
    def finished(self) -> bool:
        return self.learned_until >= self.total

    def advance(self) -> None:
        if self.done < self.total:
            self._machine.stage_log.require_budget()
        if self.learned_until < self.done:
            self._learn()
            self._try_the_agent(is_final=self.done >= self.total)
            self._log_progress()
            self.learned_until = self.done
        if self.done < self.total:
            self._show_the_sensor_check_all_steps()
            self._play_an_episode()

    def wants_checkpoint(self, due: bool) -> bool:
        return True

    def go_on_from(self, folder: Path, record: Record) -> None:
        """From the outputs of a shorter run. The learner then makes up its updates."""
        task, saved = self.agent.task, read_agent(folder / "agent.safetensors")
        self.agent.load_state_dict(saved.state_dict())
        steps = with_past(task, read_transitions(folder / "replay.parquet"))
        for row in range(len(steps)):
            self.experience.add(np.zeros(1, int), steps[row : row + 1])
        episodes = pq.read_table(folder / "episodes.parquet").to_pydict()
        self._earlier_episodes = {name: np.array(column) for name, column in episodes.items()}
        self.collector.steps, self.collector.started = len(steps), int(steps.episode.max()) + 1
        self.collector.log.violations = record.summary["violations"]
        self.curve.points = list(record.curve)
        assert self.twin_refits is not None
        self.twin_refits.go_on_from(folder, record.summary["twin"])

    def _episodes(self) -> dict[str, np.ndarray]:
        episodes, earlier = super()._episodes(), self._earlier_episodes
        return {k: np.r_[earlier[k], v] for k, v in episodes.items()} if earlier else episodes

    def _play_an_episode(self) -> None:
        collector = self.collector
        played: list[tuple[np.ndarray, Transitions, actors.View]] = []
        surprising: list[str] = []  # the entries whose change the twin did not expect
        with collector.ending_episodes_on_error():
            while self.done < self.total and (not played or collector.running.any()):
                collector.send(self._take_over if surprising else self._actor)
                expectation = self._expectation()  # while the machine moves
                steps = collector.receive()
                played.append((collector.rows, steps, collector.shown))
                if expectation and not surprising:
                    surprising = expectation.upset_by(steps.next_obs)
        if collector.running.any():
            self._machine.end_episodes(collector.rows)
        for envs, steps, shown in played:
            self._store(envs, steps, shown)
        if self.done >= self.total:
            self.replay.truncate_open_episodes()
        if surprising:
            self._note_a_surprise(surprising)
        self.curve.note({"surprises": self.surprises})

    def _show_the_sensor_check_all_steps(self) -> None:
        online = without_past(self.agent.task, self.replay.table[: len(self.replay)])
        first = replace(self._first, episode=-1 - self._first.episode, extras={})
        self._machine.watch_sensors(Transitions.concatenate([first, online]))

    def _propose(self, view: actors.View) -> actors.Decision:
        proposal = super()._propose(view)
        return self.fallback.review(view, proposal) if self.fallback else proposal

    def _expectation(self) -> Expectation | None:
        """What the twin predicts of the step that has just been sent."""
        view, layout = self.collector.shown, self.agent.task.layout
        if self.twin_refits is None or view.step[0] < layout.depth:
            return None
        return Expectation(self.twin_refits.twin, view.inputs(layout), self.collector.sent)

    def _note_a_surprise(self, entries: list[str]) -> None:
        print(f"{' and '.join(entries)} surprised the twin, so recovery took the episode over.")
        self.surprises += 1
        if self.twin_refits and self.surprises <= _MOST_SURPRISES:
            self.twin_refits.owed = True

    def _take_over(self, view: actors.View) -> actors.Decision:
        """After a step that the twin did not expect, its shield cannot judge the learner's."""
        return replace(self._recovery(view), intervened=np.ones(1, bool))
