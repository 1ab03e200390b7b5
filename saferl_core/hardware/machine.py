"""Everything that acts on a real machine goes through this one object."""

import gc
import hashlib
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from saferl_core.common.errors import STOP_SIGNALS, SaferlError, Stopped, handling, warn
from saferl_core.common.task import Task
from saferl_core.datasets.margins import limited_value
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import CannotRender, Envs, Intent, Outcome
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.violations import RuledEnvs
from saferl_core.hardware.clock import Clock, wait_until
from saferl_core.hardware.log_file import Ending, LogFile
from saferl_core.hardware.rig import Rig
from saferl_core.hardware.sensors import SensorCheck
from saferl_core.hardware.stage_log import StageLog
from saferl_core.hardware.trials import Trials

_ROW = np.zeros(1, int)
_LATE_STEPS = 3  # in a row, which end an episode
_LATE_EPISODES = 10  # in a row, which end the run: this host cannot keep the period


class Machine(Envs):
    """From a reset until `stop()`, the machine moves. No action is sent at any other time."""

    count, counter = 1, None

    def __init__(
        self, task: Task, settings: EnvSettings, keys: Sequence[str], stage_log: StageLog
    ) -> None:
        self.task, self.stage_log = task, stage_log
        self.driver = "agent"  # who acts, for the step log
        self.trials: Trials | None = None  # if these episodes count for a certificate
        self.on_a_crash: Callable[[], None] | None = None
        self.cut_short = False  # the last episode, as its actions were late
        self._sensors = SensorCheck(task)
        self._clock = Clock(settings.period) if settings.period else None
        self._period_check = None if settings.period else stage_log.period_check()
        self._in_episode = self._interrupted = self._late = False
        self._told = False  # an error has been raised, so closing need not report a signal
        self._busy = False  # with the driver or the step log, where no signal may cut in
        self._outcome_is_unlogged = (
            False  # an action has been sent, and its outcome is not written yet
        )
        self._episode, self._late_episodes = -1, 0
        self._file: LogFile | None = None
        with ExitStack() as opened:
            opened.enter_context(stage_log.step_log.locked())
            stage_log.require_budget()
            self._rig = Rig(task, settings, keys, stage_log.step_log.folders)
            opened.enter_context(handling((*STOP_SIGNALS, signal.SIGTSTP), self._on_signal))
            opened.callback(self._rig.close)
            self._rules = RuledEnvs(self._rig, settings)
            self._opened = opened.pop_all()

    def control(self, obs: np.ndarray, first: bool) -> np.ndarray:
        """The controller's action. It runs beside the task, where a hang can be interrupted."""
        with self._guarded():
            return self._rig.control(obs, first)

    def watch_sensors(self, steps: Transitions, varied: bool = True) -> None:
        """From the next episode on, readings are held against these steps."""
        self._sensors.learn(steps, varied)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self.end_episodes(rows)
        self.stage_log.require_budget()
        with self._guarded():
            self._open_episode()
            self._obs = self._rules.reset(rows, seeds)
            self._fingerprint = hashlib.sha256(self._obs.tobytes())
            self._sensors.begin(self._obs)
            if self._clock:
                self._clock.restart(time.monotonic())
        return self._obs

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self.send(rows, actions, Intent(actions, np.zeros(1, bool)))

    def send(self, rows: np.ndarray, actions: np.ndarray, intent: Intent) -> None:
        with self._guarded():
            if self._clock:
                wait_until(self._clock.decided(time.monotonic()), lambda: self._interrupted)
                self._rig.due = self._clock.due
            self._raise_if_interrupted()
            if not (self._in_episode and self._rig.moving):
                raise SaferlError("The episode has ended. Call reset before the next step.")
            self._write_ahead(actions[0], intent.proposed[0], bool(intent.intervened[0]))
            self._rules.start_step(_ROW, actions)
            self._sensors.expect(actions)

    def finish_step(self) -> Outcome:
        with self._guarded():
            outcome = self._sound_outcome()
            self._step += 1
            timed_out = bool(outcome.truncated[0]) or self._step >= self.task.max_episode_steps
            self._whole = timed_out or bool(outcome.terminated[0])
            too_late = bool(self._clock and self._clock.late_in_a_row >= _LATE_STEPS)
            self.cut_short = too_late and not self._whole
            outcome.truncated = np.array([timed_out or too_late])
            try:
                if self._whole or too_late:
                    self._rig.stop()
            finally:
                self._log_outcome(outcome)
            if self._whole or too_late:
                self._count_lateness(too_late)
            if self._period_check and self._period_check.is_due:
                self._period_check.require_the_first_datas(self._sensors.tempo)
        return outcome

    def end_episodes(self, rows: np.ndarray) -> None:
        if self._in_episode:
            with self._guarded():
                self._end_episode()

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A real machine is not filmed.")

    def close(self) -> None:
        self._busy = True
        with self._opened:
            self._end_episode()
        if self._interrupted and not self._told:
            raise self._interruption()

    def _open_episode(self) -> None:
        if self._file is None:
            self._file = self.stage_log.new_file(self.task)
            self._opened.callback(self._file.close)
        self._episode, self._step, self._first_step = self._episode + 1, 0, self.stage_log.steps
        self._failed = self._whole = self.cut_short = False
        self._file.open_episode()
        if self.trials:
            self.trials.begin()
        self._in_episode = True
        gc.disable()  # a full collection takes longer than most periods

    def _sound_outcome(self) -> Outcome:
        rig, before = self._rig, self._rig.last if self._step else None
        self._late, outcome = False, self._rules.finish_step()
        if self._period_check and before:
            self._period_check.add(rig.last.sent_at - before.sent_at, before.waited)
        if self._clock:
            returned_at = None if rig.can_read else rig.last.sent_at + rig.last.seconds
            self._late = self._clock.tick(rig.last.sent_at, returned_at)
            if rig.can_read and not (outcome.terminated | outcome.truncated):
                try:
                    outcome.next_obs, self._clock.read_at = rig.read(self._clock.time_to_read)
                except Stopped:  # before the reading, so the step's own is the last
                    self._interrupted = True
                    return outcome
                outcome = self._rules.judge(outcome)
        if fault := self._sensors.fault_in(outcome.next_obs):
            if self.trials:
                self.trials.revoke(fault.earlier_episodes)
            rig.stop()
            raise SaferlError(f"{fault.words}. The machine was stopped. Check that sensor.")
        return outcome

    def _write_ahead(self, action: np.ndarray, proposed: np.ndarray, intervened: bool) -> None:
        assert self._file is not None
        place = {"driver": self.driver, "episode": self._episode, "step": self._step}
        row = [
            self._episode,
            self._step,
            *self._obs[0].tolist(),
            *proposed.tolist(),
            *action.tolist(),
        ]
        self._file.before(self.driver, [*row, int(intervened)])
        self._outcome_is_unlogged = True
        self.stage_log.steps += 1
        self.stage_log.last_steps.append(
            place
            | {
                "obs": self._obs[0],
                "proposed": proposed,
                "action": action,
                "intervened": intervened,
            }
            | {"outcome": Ending.LOST}
        )

    def _log_outcome(self, outcome: Outcome) -> None:
        assert self._file is not None
        self._obs, self._failed = outcome.next_obs, bool(outcome.cost[0] > 0)
        ending = Ending.VIOLATION if self._failed else Ending.OK
        flags = [outcome.reward, outcome.cost, outcome.terminated, outcome.truncated]
        limited = [limited_value(self.task, it, self._obs, outcome.info) for it in self.task.limits]
        self._file.after(
            np.concatenate([*flags, self._obs[0], *limited]).tolist(), self._late, ending
        )
        self._outcome_is_unlogged = False
        self.stage_log.violations += self._failed
        self.stage_log.faults += self._failed
        self.stage_log.last_steps[-1] |= {"outcome": ending, "next_obs": self._obs[0]}
        self._fingerprint.update(self._obs.tobytes())
        if self._failed and self.on_a_crash:
            self.on_a_crash()

    def _end_episode(self) -> None:
        try:
            self._rig.stop()
        finally:
            if self._in_episode:
                self._close_episode()

    def _close_episode(self) -> None:
        file, ended, stage_log = self._file, self._rig.ended, self.stage_log
        assert file is not None
        lost, self._in_episode, self._outcome_is_unlogged = self._outcome_is_unlogged, False, False
        gc.enable()
        if lost and ended and ended.steps < self._rig.steps:
            file.withdraw()
            stage_log.last_steps.pop()
            stage_log.steps, lost = stage_log.steps - 1, False
        if lost:
            file.after(None, self._late, Ending.LOST)
        acted = stage_log.steps > self._first_step
        unobserved = self._rig.moving or bool(ended and ended.overdue and acted)
        stage_log.faults += lost or (unobserved and not self._failed)
        file.close_episode(observed=not unobserved)
        if self._period_check:
            self._period_check.keep()
        # Any other stays as it began, a failure: an operator aborts the episodes that look bad.
        if self.trials and not (lost or unobserved):
            if self._whole:
                self.trials.end(self._fingerprint.hexdigest(), self._failed, self._step)
            elif self.cut_short or not acted:
                self.trials.withdraw()

    def _count_lateness(self, too_late: bool) -> None:
        self._late_episodes = self._late_episodes + 1 if too_late else 0
        cause = f"{_LATE_STEPS} actions in a row were late"
        if self._late_episodes >= _LATE_EPISODES:
            raise SaferlError(
                f"In each of {_LATE_EPISODES} episodes, {cause}. Raise env.period, or quieten this "
                "computer; saferl doctor times a step."
            )
        if too_late:
            warn(f"{cause}, so the episode was ended after {self._step} steps.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Any error ends the episode. A signal waits until the step under way is in the step
        log."""
        self._busy = True
        try:
            yield
            if not self._outcome_is_unlogged:
                self._raise_if_interrupted()
        except BaseException:
            self._told = True
            self._end_episode()
            raise
        finally:
            self._busy = False

    def _on_signal(self, *_: object) -> None:
        again, self._interrupted = self._interrupted, True
        self._rig.ask_to_end(at_once=again)
        if not (self._busy or self._outcome_is_unlogged):
            with self._guarded():
                pass

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            self._rig.stop()
            raise self._interruption()

    def _interruption(self) -> SaferlError:
        if self._rig.ended:
            return self._rig.error()
        return Stopped(
            "The run was interrupted. The machine was stopped. Run again to go on from the last "
            "episode."
        )
