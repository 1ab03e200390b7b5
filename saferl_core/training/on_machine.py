"""The online loop on a real machine: whole episodes, and all learning between them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from saferl_core.agent.standing import note_a_crash_under
from saferl_core.datasets.past import without_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.machine.owner import Machine
from saferl_core.rollout import actors
from saferl_core.safety.twin.refits import Refits
from saferl_core.safety.twin.surprise import Expectation
from saferl_core.training.online import OnlineTraining

_MOST_SURPRISES = 8  # that each get a refit of their own; later ones wait for the schedule


class MachineTraining(OnlineTraining):
    """An episode is saved before anything is learned from it, so no stop loses it."""

    resumable = (*OnlineTraining.resumable, "learned_until", "surprises")
    drives_a_machine = True

    def __init__(self, machine: Machine, first: Transitions, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._machine, self._first = machine, first
        machine.on_a_crash = partial(note_a_crash_under, self.agent)
        self._recovery = actors.recovery_actor(self.agent)
        self._expectation: Expectation | None = None
        self.learned_until = self.surprises = 0

    @property
    def finished(self) -> bool:
        return self.learned_until >= self.total

    def advance(self) -> None:
        if self.done < self.total:
            self._machine.account.require_allowance()
        if self.learned_until < self.done or not self.done:
            self._learn()
            self._mark()
            self.learned_until = self.done
        if self.done < self.total:
            self._play_an_episode()

    def wants_checkpoint(self, due: bool) -> bool:
        return True

    def _play_an_episode(self) -> None:
        online = without_past(self.agent.task, self.replay.table[: len(self.replay)])
        first = replace(self._first, episode=-1 - self._first.episode, extras={})
        self._machine.watch_sensors(Transitions.concatenate([first, online]))
        collector, surprised = self.collector, list[str]()
        played: list[tuple[np.ndarray, Transitions, actors.View]] = []
        while self.done < self.total and (not played or collector.running.any()):
            steps = collector.step(self._take_over if surprised else self._actor, 1, self._expect)
            played.append((collector.rows, steps, collector.shown))
            if self._expectation is not None and not surprised:
                surprised = self._expectation.upset_by(steps.next_obs)
        if collector.running.any():
            self._machine.end_episodes(collector.rows)
        for rows, steps, shown in played:
            self._remember(rows, steps, shown)
        self.surprises += bool(surprised)
        if surprised:
            print(
                f"{' and '.join(surprised)} surprised the twin, so recovery took the episode over."
            )
        self.curve.note({"surprises": self.surprises})
        if surprised and isinstance(self.refitter, Refits) and self.surprises <= _MOST_SURPRISES:
            self.refitter.owed = True

    def _expect(self) -> None:
        view, self._expectation = self.collector.shown, None
        layout = self.agent.task.layout
        if isinstance(self.refitter, Refits) and view.step[0] >= layout.depth:
            self._expectation = Expectation(
                self.refitter.twin, view.inputs(layout), self.collector.sent
            )

    def _take_over(self, view: actors.View) -> actors.Decision:
        """After a step that the twin did not expect, its shield cannot judge the learner's."""
        return replace(self._recovery(view), intervened=np.ones(1, bool))
