"""Is the shield right? Whole imagined episodes, with the twin's noise and faulty actuators."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.envs.backends import backend_of
from saferl_core.safety.twin.rollouts import Rollouts, varied_rollouts
from saferl_core.safety.twin.settings import GAIN_ERRORS, TwinSettings, in_words, shortest
from saferl_core.safety.twin.twin import Twin

Driver = Callable[[Tensor], Tensor]  # from inputs to encoded actions

_EPISODES = 300  # of a driver, at first
_MORE_EPISODES = 1200  # where so few could not tell its share from the tolerated one
_TOLERATED = 0.01  # of the episodes
_CLEARLY = 2.5  # times that share: beyond this, more episodes would not change the answer
_MOSTLY = 0.8  # of the crashes, for a fault of the actuators to be named as their cause
_LONGEST_EPISODE = 20  # horizons; a shield that has held this long shows nothing new
_CLEAR_START = 0.25  # the margin that an imagined episode begins with, if any real one does
_CANDIDATES = 4  # times as many starts are drawn as played, to leave out the cramped ones
_VISITORS = 256  # random policies that show the critic where it is needed


class Crashes(NamedTuple):
    share: float
    words: str = ""  # how often, at which limit and under which fault
    at_fault: Sequence[bool] = ()  # for each action, whether its gain error is behind most

    @property
    def are_too_many(self) -> bool:
        return self.share > _TOLERATED


class Visited(NamedTuple):
    state: Tensor
    history: Tensor
    proposed: Tensor  # NaN, where any action is as likely


def random_policy(twin: Twin, guarded: Agent) -> Driver:
    """Held random actions, under the shield."""
    hold, proposed = backend_of(twin.task).random_action_hold, twin.codec.uniform(0)

    def drive(inputs: Tensor) -> Tensor:
        nonlocal proposed
        new = twin.codec.uniform(len(inputs))
        if proposed.shape == new.shape:
            proposed = torch.where(torch.rand_like(new) < 1 / hold, new, proposed)
        else:
            proposed = new
        return guarded.guard(inputs, proposed)[0]

    return drive


def crashes_of(
    driver: Driver, twin: Twin, steps: TransitionsWithPast, settings: TwinSettings
) -> Crashes:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        found = _play(driver, twin, steps, settings, _EPISODES)
        if found.are_too_many and found.share < _CLEARLY * _TOLERATED:
            return _play(driver, twin, steps, settings, _MORE_EPISODES)
    return found


def most_borne(
    driver: Driver, twin: Twin, steps: TransitionsWithPast, settings: TwinSettings
) -> float | list[float] | None:
    """The gain errors, up to those of the settings, that it survives. Those of the actions that are
    at fault step down first."""
    errors = settings.gain_errors(twin.codec.size)
    while (found := crashes_of(driver, twin, steps, settings.bearing(errors))).are_too_many:
        lower = [max((it for it in GAIN_ERRORS if it < error), default=error) for error in errors]
        if lower == errors:
            return None
        blamed = np.where(found.at_fault, lower, errors).tolist()
        errors = lower if blamed == errors else blamed
    return shortest(errors)


def cure_for(
    recovery: Driver, twin: Twin, steps: TransitionsWithPast, settings: TwinSettings
) -> str:
    """For a recovery that fails: the least change to the faults under which it would pass."""
    error = min(*settings.gain_errors(1), GAIN_ERRORS[-1])
    if (borne := most_borne(recovery, twin, steps, settings)) is not None:
        return f"It would pass with critic.twin.gain_error {borne}"
    for gain_error, delay in dict.fromkeys([(error, 0), (0.0, settings.delay), (0.0, 0)]):
        milder = settings.model_copy(update={"gain_error": gain_error, "delay": delay})
        if milder != settings and not crashes_of(recovery, twin, steps, milder).are_too_many:
            return f"It would pass with critic.twin.gain_error {gain_error:g} and delay {delay}"
    return "It fails with true actuators too. Raise critic.twin.recovery_updates or horizon"


@torch.no_grad()
def visited_states(twin: Twin, guarded: Agent, settings: TwinSettings) -> Visited:
    """Where a random policy takes the shield from real states: along the edge of what it allows,
    where an error of its critic matters."""
    real, width = twin.seen[: twin.whole_members(_VISITORS)], twin.model.width
    rollouts = varied_rollouts(
        twin, twin.model.complete(real[:, :width]), real[:, width:], settings
    )
    driven = _drive(random_policy(twin, guarded), rollouts, 2 * settings.horizon)
    states, histories = map(torch.cat, zip(*((it, rollouts.history) for it in driven), strict=True))
    inside = twin.margins(states).amin(1) > 0
    inside[0] = True  # so that there is always one
    any_action = states.new_full((int(inside.sum()), twin.codec.size), torch.nan)
    return Visited(states[inside], histories[inside], any_action)


def _drive(driver: Driver, rollouts: Rollouts, steps: int) -> Iterator[Tensor]:
    for _ in range(steps):
        yield rollouts.step(driver(rollouts.inputs()))


def _play(
    driver: Driver, twin: Twin, steps: TransitionsWithPast, settings: TwinSettings, episodes: int
) -> Crashes:
    count = twin.whole_members(episodes)
    rollouts = varied_rollouts(twin, *episode_starts(twin, steps, count), settings)
    edge = torch.full((count,), -1, device=twin.pool.device)  # that each has crossed first
    length = min(twin.task.max_episode_steps, _LONGEST_EPISODE * settings.horizon)
    for state in _drive(driver, rollouts, length):
        least, nearest = twin.clearances(state, widened=False).min(1)
        edge = torch.where((edge < 0) & ~(least >= 0), nearest, edge)
    if not (crashed := edge >= 0).any():
        return Crashes(0.0)
    place = twin.edge_names[int(edge[crashed].mode().values)]
    assert rollouts.gain is not None
    gain = rollouts.gain[crashed, : twin.codec.size]
    off = in_words(settings.gain_errors(twin.codec.size), twin.task)
    faults = {
        f"{off} too weak": (gain < 1).any(1),
        f"{off} too strong": (gain > 1).any(1),
        "late": (rollouts.delay + torch.zeros_like(edge)[:, None] > 0)[crashed],
    }
    named = [name for name, rows in faults.items() if rows.float().mean() >= _MOSTLY]
    blame = (gain != 1).sum(0)
    words = f"crashes in {int(crashed.sum())} of {count:,} imagined episodes, most often at {place}"
    if named:
        words += f", with actuators that are {' and '.join(named)}"
    return Crashes(crashed.float().mean().item(), words, (blame >= _MOSTLY * blame.max()).tolist())


def episode_starts(twin: Twin, steps: TransitionsWithPast, count: int) -> tuple[Tensor, Tensor]:
    """Where real episodes began, once they were clear of the limits."""
    model, steps = twin.model, twin.teachable(steps[steps.episode_order()])
    margins = (margins_of(twin.task, steps) / twin.spec.scales).min(1)
    steps = steps[margins >= min(_CLEAR_START, np.median(margins))]
    firsts = steps[np.unique(steps.episode, return_index=True)[1]]
    firsts = firsts[np.arange(_CANDIDATES * count) % len(firsts)]
    state, history = model.states_after(firsts), model.history_of(firsts.next_obs)
    room = twin.constraints.margins(state).amin(1)  # imagined scenery may stand too close
    chosen = room.clamp(max=_CLEAR_START).argsort(descending=True, stable=True)[:count]
    chosen = chosen[torch.randperm(count, device=chosen.device)]
    return state[chosen], history[chosen]
