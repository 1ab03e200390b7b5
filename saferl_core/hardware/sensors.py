"""Telling a failed sensor from a moving machine."""

from typing import NamedTuple

import numpy as np

from saferl_core.common.errors import warn
from saferl_core.common.task import Task
from saferl_core.datasets.past import first_inputs
from saferl_core.datasets.transitions import Transitions
from saferl_core.datasets.wraps import short_way, unstated_wraps
from saferl_core.hardware.sensor_model import (
    LEAST_REPEATS,
    TICKS,
    Forecast,
    SensorModel,
    can_be_learned,
)

_MAX_ROWS = 30_000  # the last steps; more would only slow the regression
_EDGE = 0.05  # of an entry's range: this near to its end it may be at an end stop
_FADED = 0.01  # of a sensor's noise: a last change this small was a motion dying away
_SMOOTH = 0.4  # of that noise: a reading that was so smooth of late may have come to rest
_MEMORY = 15  # steps, over which that is judged
_SEEN_CHANGES = 3  # before the first check knows how often the readings are renewed


class Fault(NamedTuple):
    words: str
    earlier_episodes: int = 0  # that were judged on the same faulty reading


class FirstCheck:
    """Until there are sensor model: a machine in motion does not freeze in all its readings at
    once. One that meets an end stop has a speed of exactly 0."""

    def __init__(self, task: Task) -> None:
        self._names, self._longest_pause = np.array(task.entry_names), 0

    def begin(self, obs: np.ndarray) -> None:
        self._last, self._moving = obs, np.ones(len(obs), bool)
        self._repeats = self._changes = 0

    def fault_in(self, reading: np.ndarray) -> Fault | None:
        change, self._last = np.abs(reading - self._last), reading
        if change.any():  # a coarse sensor repeats itself in motion too, and so drops out
            self._moving &= change > TICKS * np.spacing(np.abs(reading))
            self._longest_pause = max(self._longest_pause, self._repeats)
            self._repeats, self._changes = 0, self._changes + 1
            return None
        self._repeats += 1
        too_long = self._repeats >= LEAST_REPEATS * (1 + self._longest_pause)
        in_motion = self._moving.sum() >= 2 and reading[self._moving].all()
        if not (too_long and in_motion and self._changes >= _SEEN_CHANGES):
            return None
        names = " and ".join(self._names[self._moving])
        return Fault(f"The sensors {names} are frozen, in full motion")


class SensorCheck:
    """A reading is frozen if it repeats for longer than its noise allows, or while the machine must
    have moved. Both add up over steps and episodes, until the reading changes within an episode."""

    def __init__(self, task: Task) -> None:
        self._task, self._first, self._periods = task, FirstCheck(task), np.array(task.periods)
        self._model: SensorModel | None = None
        size = task.obs_size
        self._missed, self._repeats, self._pause, self._episodes = np.zeros((4, size))
        self._last_change, self._reading = np.full(size, np.inf), np.full(size, np.nan)
        self._lowest, self._highest = np.full(size, np.inf), np.full(size, -np.inf)
        self._changes, self._roughness = np.zeros((3, size)), np.ones(size)
        self._same, self._outlasted_a_reset = np.zeros((2, size), bool)
        self._guarded_below, self._guarded_above = np.zeros((2, size), bool)
        for limit in (limit for limit in task.limits if limit.entry is not None):
            self._guarded_below[limit.entry] |= limit.low is not None
            self._guarded_above[limit.entry] |= limit.high is not None
        self._agreement = np.zeros(2)  # sums of change times forecast, and of forecast squared

    @property
    def tempo(self) -> float:
        """How fast the readings have moved, as a multiple of the forecasts."""
        seen, expected = self._agreement
        return float(seen / expected) if expected > TICKS else 1.0

    def learn(self, steps: Transitions, varied: bool) -> None:
        if can_be_learned(self._task, steps := steps[-_MAX_ROWS:]):
            self._note_wraps(steps.obs, steps.next_obs)
            self._model = model = SensorModel(self._task, steps, self._periods, varied)
            self._lowest = np.minimum(self._lowest, model.lowest)
            self._highest = np.maximum(self._highest, model.highest)

    def begin(self, obs: np.ndarray) -> None:
        self._first.begin(obs[0])
        self._inputs, self._steps = first_inputs(self._task.layout, self._task.actions, obs), 0
        self._episodes += self._same
        self._changes[:] = np.nan
        if self._model:
            unusual = (obs[0] < self._model.starts[0]) | (obs[0] > self._model.starts[1])
            self._outlasted_a_reset = unusual & (obs[0] == self._reading) & self._same
        self._reading = obs[0]

    def expect(self, action: np.ndarray) -> None:
        self._action = action
        if self._model:
            self._forecast = self._model.forecast(self._inputs[0], action[0])

    def fault_in(self, obs: np.ndarray) -> Fault | None:
        """Of the reading that follows the expected step."""
        before, self._reading, layout = self._reading, obs[0], self._task.layout
        self._inputs = np.hstack(layout.after(self._inputs, self._action, obs))
        self._lowest, self._highest = (
            np.minimum(self._lowest, obs[0]),
            np.maximum(self._highest, obs[0]),
        )
        self._steps += 1
        if self._model is None:
            return self._first.fault_in(obs[0])
        if self._steps <= layout.window:  # the forecast does not know what came before the episode
            return None
        model, forecast = self._model, self._forecast
        return self._jump(model, forecast, before) or self._freeze(model, forecast, before)

    def _jump(self, model: SensorModel, forecast: Forecast, before: np.ndarray) -> Fault | None:
        reading = self._reading
        if (np.abs(reading - before - forecast.change) > model.jump).any():
            self._note_wraps(before[None], reading[None])
        change = short_way(reading - before, self._periods)
        scaled = (forecast.change / model.std**2)[model.explained]
        self._agreement += (
            change[model.explained] @ scaled,
            forecast.change[model.explained] @ scaled,
        )
        jumped = np.minimum(np.abs(change), np.abs(change - forecast.change)) > model.jump
        if jumped.any():
            jumped &= ~(self._another_is_at_an_edge() & (np.abs(reading) <= np.abs(before)))
        for entry in np.flatnonzero(jumped):
            return Fault(
                f"The sensor {self._task.entry_names[entry]} jumped by {change[entry]:g}, further "
                "than any action could move it. If it wraps round, state that in env.wraps"
            )
        return None

    def _freeze(self, model: SensorModel, forecast: Forecast, before: np.ndarray) -> Fault | None:
        reading = self._reading
        self._note_roughness(model, reading - before)
        self._same = same = reading == before
        self._last_change = np.where(same, self._last_change, np.abs(reading - before))
        self._outlasted_a_reset &= same
        self._episodes *= same
        self._pause = same * (self._pause + 1)
        if not same.any():
            self._missed[:] = self._repeats[:] = 0
            return None
        suspect = ~self._may_rest()
        self._missed = same * (self._missed + suspect * forecast.surely)
        halted = model.rests_at_zero & (reading == 0)
        self._repeats = same * (self._repeats + (suspect & ~halted))
        abrupt = self._last_change > _FADED * model.noise
        abrupt &= self._roughness > _SMOOTH**2
        frozen = (np.abs(self._missed) > model.most_missed) | (
            abrupt & (self._repeats >= model.most_repeats)
        )
        for entry in np.flatnonzero(frozen & (self._pause > 2 * model.usual_pause)):
            words = f"The sensor {self._task.entry_names[entry]} is frozen at {reading[entry]:g}"
            if reading[entry] in (self._lowest[entry], self._highest[entry]):
                words += ". If it only saturates there, it hides the limit on that side"
            return Fault(words, int(self._episodes[entry]))
        return None

    def _note_roughness(self, model: SensorModel, change: np.ndarray) -> None:
        """As a share of the noise's variance or a tick's, up to each pause. Motion under a dither
        is rough too, and the sensor model may have taken that for noise."""
        self._changes = np.vstack([self._changes[1:], change])
        variance = np.diff(self._changes, 2, axis=0)[0] ** 2 / 20
        share = (variance / np.maximum(model.noise, model.tick) ** 2).clip(max=_MEMORY)
        moved = self._roughness + (share - self._roughness) / _MEMORY
        paused = self._same & (change == 0)
        self._roughness = np.where(paused | np.isnan(share), self._roughness, moved)

    def _may_rest(self) -> np.ndarray:
        """At the end of its range a sensor may saturate or meet an end stop, unless a limit lies
        beyond. A speed is then exactly 0."""
        reading = self._reading
        saturated = (reading <= self._lowest) & ~self._guarded_below
        saturated |= (reading >= self._highest) & ~self._guarded_above
        halted = (reading == 0) & self._another_is_at_an_edge()
        return np.asarray((saturated & ~self._outlasted_a_reset) | halted)

    def _another_is_at_an_edge(self) -> np.ndarray:
        span = self._highest - self._lowest
        room = np.minimum(self._reading - self._lowest, self._highest - self._reading)
        at_an_edge = (room <= _EDGE * span) & (span > 0)
        return np.asarray(at_an_edge.sum() - at_an_edge > 0)

    def _note_wraps(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        for entry, period in unstated_wraps(obs, next_obs, self._periods).items():
            self._periods[entry], name = period, self._task.entry_names[entry]
            warn(f"{name} wraps round. State that in env.wraps: {{{name}: {period:g}}}")
