"""Everything that acts on a real machine goes through this one object."""

import gc
import hashlib
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np

from saferl_core.common.errors import STOP_SIGNALS, SaferlError, Stopped, warn
from saferl_core.common.task import Task
from saferl_core.datasets.margins import limited_value
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import CannotRender, Envs, Intent, Outcome
from saferl_core.envs.local import Opener
from saferl_core.envs.machine.account import Account
from saferl_core.envs.machine.books import Ending, Page
from saferl_core.envs.machine.clock import Clock
from saferl_core.envs.machine.rig import Rig
from saferl_core.envs.machine.sensors import FirstCheck, SensorCheck
from saferl_core.envs.machine.trials import Trials
from saferl_core.envs.machine.watchdog import Watchdog
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.violations import RuledEnvs

_ROW = np.zeros(1, int)
_LATE_STEPS = 3  # in a row, which end an episode
_LATE_EPISODES = 10  # in a row, which end the run: this host cannot keep the period


class Machine(Envs):
    """From a reset until `stop()`, the machine moves. No action is sent at any other time."""

    count, tally = 1, None

    def __init__(
        self,
        open_env: Opener,
        task: Task,
        settings: EnvSettings,
        keys: Sequence[str],
        account: Account,
    ) -> None:
        self.task, self.account = task, account
        self.driver = "agent"  # who acts, for the books
        self.trials: Trials | None = None  # if these episodes count for a certificate
        self._sensors: SensorCheck | FirstCheck = FirstCheck(task)
        self._clock = Clock(settings.period) if settings.period else None
        self._moving = self._in_episode = self._interrupted = self._overran = False
        self._busy = False  # in the driver's step or stop, where nothing may cut in
        self._unbooked = False  # an action has been sent, and its outcome is not written yet
        self._episode, self._late_episodes = -1, 0
        with ExitStack() as opened:
            opened.enter_context(account.books.locked())
            account.require_allowance()
            opened.enter_context(self._handling_signals())
            self._watchdog = Watchdog(settings.step_seconds, self._halt)
            opened.callback(self._watchdog.close)
            self._rig = opened.enter_context(Rig(open_env, task, settings, keys, self.timing))
            self._rules = RuledEnvs(self._rig, settings)
            self._page: Page | None = None
            self._opened = opened.pop_all()

    def timing(self, what: str) -> AbstractContextManager[None]:
        """Around the user's code, which may take `env.step_seconds`."""
        return self._watchdog.timing(what)

    def watch_sensors(self, steps: Transitions, varied: bool = True) -> None:
        """From the next episode on, readings are held against a model of these steps."""
        check = SensorCheck(self.task, steps, varied)
        self._sensors = check if check.ready else FirstCheck(self.task)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self.end_episodes(rows)
        self.account.require_allowance()
        self._page = self._page or self._open_page()
        self._episode, self._step, self._failed, self._whole = self._episode + 1, 0, False, False
        with self._stopping_on_error():
            self._moving = self._in_episode = True
            self._obs = self._rules.reset(rows, seeds)
            self._moving = True  # a stop in the middle of the reset may have been undone
            self._raise_if_interrupted()
            self._fingerprint = hashlib.sha256(self._obs.tobytes())
            self._sensors.begin(self._obs)
            if self._clock:
                self._clock.restart()
                gc.disable()  # a full collection takes longer than most periods
        return self._obs

    def start_step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self.send(rows, actions, Intent(actions, np.zeros(1, bool)))

    def send(self, rows: np.ndarray, actions: np.ndarray, intent: Intent) -> None:
        wish, intervened = intent
        sent = [self._episode, self._step, *self._obs[0].tolist(), *wish[0].tolist()]
        sent += [*actions[0].tolist(), int(intervened[0])]
        with self._stopping_on_error():
            if self.trials and not self._step:
                self.trials.begin()
            if self._clock:
                self._clock.wait_to_send(lambda: self._interrupted)
            self._busy = True
            try:
                self._write_and_send(actions, sent, intent)
            finally:
                self._busy = False
            if self._interrupted:
                self._halt()
            self._overran = bool(self._clock and self._clock.is_overdue and not self._rig.can_read)
            self._sensors.expect(actions)

    def finish_step(self) -> Outcome:
        with self._stopping_on_error():
            outcome = self._rules.finish_step()
            if self._clock and self._rig.can_read and not (outcome.terminated | outcome.truncated):
                self._clock.wait_to_read(lambda: self._interrupted)
                outcome.next_obs = self._rig.read()
                outcome = self._rules.judge(outcome)
            if fault := self._sensors.fault_in(outcome.next_obs):
                raise SaferlError(f"{fault}. The machine was stopped. Check that sensor.")
            self._step += 1
            timed_out = bool(outcome.truncated[0]) or self._step >= self.task.max_episode_steps
            self._whole = timed_out or bool(outcome.terminated[0])
            too_late = bool(self._clock and self._clock.late_in_a_row >= _LATE_STEPS)
            outcome.truncated = np.array([timed_out or too_late])
            try:
                if self._whole or too_late:
                    self._halt()
            finally:
                self._book(outcome)
            self._raise_if_interrupted()
            if self._whole or too_late:
                self._count_lateness(too_late)
        return outcome

    def end_episodes(self, rows: np.ndarray) -> None:
        try:
            self._halt()
        finally:
            if self._in_episode:
                self._close_episode()

    def render(self, rows: np.ndarray, size: int) -> np.ndarray:
        raise CannotRender("A real machine is not filmed.")

    def close(self) -> None:
        with self._opened:
            self.end_episodes(_ROW)

    def _write_and_send(self, actions: np.ndarray, row: list[float], intent: Intent) -> None:
        self._raise_if_interrupted()
        if not self._moving or self._page is None:
            raise SaferlError("The machine has been stopped. Call reset before the next step.")
        self._page.before(self.driver, row)
        self._unbooked = True
        self.account.steps += 1
        self._note(intent.proposed[0], actions[0], bool(intent.intervened[0]))
        self._late = bool(self._clock and self._clock.tick(self._overran))
        self._rules.start_step(_ROW, actions)

    def _note(self, wish: np.ndarray, action: np.ndarray, intervened: bool) -> None:
        self.account.last_steps.append(
            {
                "driver": self.driver,
                "episode": self._episode,
                "step": self._step,
                "obs": self._obs[0],
            }
            | {"wish": wish, "action": action, "intervened": intervened, "outcome": Ending.LOST}
        )

    def _book(self, outcome: Outcome) -> None:
        assert self._page is not None
        self._obs, self._failed = outcome.next_obs, bool(outcome.cost[0] > 0)
        ending = Ending.VIOLATION if self._failed else Ending.OK
        numbers = [
            outcome.reward,
            outcome.cost,
            outcome.terminated,
            outcome.truncated,
            self._obs[0],
        ]
        numbers += [
            limited_value(self.task, it, self._obs, outcome.info) for it in self.task.limits
        ]
        self._page.after(np.concatenate(numbers).tolist(), self._late, ending)
        self._unbooked = False
        self.account.violations += self._failed
        self.account.faults += self._failed
        self.account.last_steps[-1] |= {"outcome": ending, "next_obs": self._obs[0]}
        self._fingerprint.update(self._obs.tobytes())

    def _close_episode(self) -> None:
        assert self._page is not None
        lost, self._in_episode, self._unbooked = self._unbooked, False, False
        if self._clock:
            gc.enable()
        if lost:
            self.account.faults += 1
            self._page.after(None, self._late, Ending.LOST)
        self._page.sync()
        if self.trials and not lost and (self._whole or self._failed):
            self.trials.end(self._fingerprint.hexdigest(), self._failed, self._step)
        elif self.trials and not lost:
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

    def _halt(self) -> None:
        """The task's `stop()`, once for each reset. The watchdog calls this from its own thread."""
        if self._moving:
            busy, self._busy, self._moving = self._busy, True, False
            try:
                self._rig.stop()
            finally:
                self._busy = busy

    def _open_page(self) -> Page:
        page = self.account.new_page(self.task)
        self._opened.callback(page.close)
        return page

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.end_episodes(_ROW)
            raise

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = [signal.signal(number, self._on_signal) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)

    def _on_signal(self, *_: object) -> None:
        """The first lets a step under way come to its end, so that its outcome is not lost."""
        again, self._interrupted = self._interrupted, True
        if not self._busy:
            self._halt()
        if again or not (self._busy or self._unbooked):
            self._raise_if_interrupted()

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            raise Stopped("Stopped, and the machine too. Run again to go on from the last episode.")
