"""The few gentle steps that a twin is first fitted to."""

from collections.abc import Iterator

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.hardware.machine import Machine
from saferl_core.rollout.actors import Actor, Decision, RandomActor, View
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose
from saferl_core.rollout.settings import GENTLE_EPISODES
from saferl_core.runtime.job import Curve, Job

_HOLD = 3  # steps for which a random action is held: fresh noise would hardly move a plant
_ENOUGH = 300  # random steps, after which no second crash is worth its data
_FIRST_DITHER = 0.02  # half-ranges: small enough for any controller
_MOST_DITHER = 0.3  # half-ranges, which leaves the controller most of its authority


class FirstSteps(Job):
    """Without a controller: random actions, until there are enough and a first crash."""

    resumable: tuple[str, ...] = ("rng", "collector", "random", "rows", "curve")
    unit = "steps"

    def __init__(self, envs: Envs, steps: int, seed: int) -> None:
        self.total, self.curve = steps, Curve(steps)
        self.rng = np.random.default_rng([seed, Purpose.SAMPLING])
        self.collector = Collector(envs, seed, Purpose.SAMPLING)
        self.random = RandomActor(envs.task.actions, 1, _HOLD, self.rng)
        self.rows: list[Transitions] = []
        self.drives_a_machine = isinstance(envs, Machine)

    @property
    def done(self) -> int:
        return self.collector.steps

    @property
    def finished(self) -> bool:
        return super().finished or (self.done >= _ENOUGH and self.collector.log.violations > 0)

    def advance(self) -> None:
        self._step()

    def _step(self) -> None:
        self.rows.append(self.collector.step(self._act))
        self.collector.require_a_safe_step()
        if self.rows[-1].violated.item():  # if the episode could go on, nothing would lead out
            self._close_episode()

    def wants_checkpoint(self, due: bool) -> bool:
        """Only between episodes: nothing may hold up a machine that is running."""
        return not self.collector.running.any() and (due or not self.collector.envs.resumable)

    def before_checkpoint(self) -> None:
        self.rows = [Transitions.concatenate(self.rows)] if self.rows else []

    def after_restore(self) -> None:
        if not self.collector.envs.resumable:
            self._close_episode()

    def tables(self) -> Iterator[Transitions]:
        self._close_episode()
        yield Transitions.concatenate(self.rows)

    def _close_episode(self) -> None:
        if self.collector.running.any():
            self.rows[-1].truncated[-1] = True
            self.collector.abandon()

    def _act(self, view: View) -> Decision:
        return self.random(view)


class DitheredSteps(FirstSteps):
    """One calm episode of the controller, and then some with a dither that grows while it is safe.

    The dither stops for the rest of an episode once any limit is down to two thirds of its calm
    margin: a lightly damped plant would otherwise be rocked into it.
    """

    resumable = (*FirstSteps.resumable, "level", "calm", "least")

    def __init__(self, envs: Envs, steps: int, seed: int, controller: Actor) -> None:
        super().__init__(envs, steps, seed)
        self._controller, self._task, self.collector.quota = controller, envs.task, GENTLE_EPISODES
        self.level = 0.0
        self.calm, self.least = np.full((2, len(envs.task.limit_names)), np.inf)

    @property
    def finished(self) -> bool:
        return self.collector.exhausted

    def advance(self) -> None:
        """A whole episode, so that nothing holds up a machine that is running."""
        envs = self.collector.envs
        if isinstance(envs, Machine) and self.level:
            envs.watch_sensors(Transitions.concatenate(self.rows), varied=False)
        self._step()
        while self.collector.running.any():
            self._step()

    def _step(self) -> None:
        super()._step()
        step = self.rows[-1]
        self.least = np.minimum(self.least, margins := margins_of(self._task, step)[0])
        if step.violated.item() and not self.level:
            broken = [n for n, m in zip(self._task.limit_names, margins, strict=True) if m < 0]
            raise SaferlError(
                f"env.controller crashed by itself at step {step.step.item() + 1}, with no dither: "
                f"it broke {' and '.join(broken) or 'no limit, but had a cost'}. Mend the "
                "controller, or correct env.limits."
            )
        if step.ended.item():
            self._choose_level()
            self.least = np.full_like(self.least, np.inf)

    def _choose_level(self) -> None:
        if not self.level:
            self.calm, self.level = self.least, _FIRST_DITHER
        elif self._keeps(2 / 3):
            self.level = min(2 * self.level, _MOST_DITHER)
        elif not self._keeps(1 / 3):
            self.level /= 2

    def _keeps(self, share: float) -> bool:
        return bool((self.least > share * self.calm).all())

    def _act(self, view: View) -> Decision:
        decision, actions = self._controller(view), self._task.actions
        dither = self.random(view).action - np.add(actions.low, actions.high) / 2
        level = self.level if self._keeps(2 / 3) else 0.0
        return decision.overridden(decision.action + level * dither)
