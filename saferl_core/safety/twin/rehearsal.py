"""The two tests that a shield must pass before it drives. Neither needs the machine.

Each returns its figures, and under `doubts` the causes and cures of any failure.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.datasets.wraps import spans_of_wraps
from saferl_core.envs.backends import backend_of
from saferl_core.safety.alarms import judge_logs
from saferl_core.safety.twin.dynamics import unexplained
from saferl_core.safety.twin.rollouts import Rollouts, varied_rollouts
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

Findings = dict[str, Any]

EPISODES = 300  # of each driver, so that 1% is three crashes
TOLERATED = 0.01  # of those episodes
_LONGEST_EPISODE = 20  # horizons; a shield that has held this long shows nothing new
_CLEAR_START = 0.25  # the margin that an imagined episode begins with, if any real one does
_CANDIDATES = 4  # times as many starts are drawn as played, to leave out the cramped ones
_VISITORS = 256  # careless drivers that show the critic where it is needed
_PATHS = 2048  # of real steps that the model is held against
_QUANTILE = 0.99  # of their errors, which must fit into the margin
_LEAST_DITHER = 0.005  # half-ranges; under this, rounding would decide an action's effect
_UNEXPLAINED = 0.5  # of a step's deviation
PERSISTENT = 0.5  # correlation of one step's error with the next; noise has none, or less
_NO_BETTER_THAN_GUESSING = 0.95  # of a step's deviation
_CONTRADICTED = 1.2  # of a step's deviation, on held-out steps: worse than no model at all
_FALSE_ALARMS = 0.2  # of healthy actions, beyond which a shield is of no use
_AT_A_LIMIT = 0.01  # in the task's units: a violation further inside broke no limit


@torch.no_grad()
def horizon_errors(twin: Twin, steps: Transitions, horizon: int) -> Tensor:
    """For each limit, how far its margin goes wrong within `horizon` steps, on 99% of real paths.

    The model gets the logged actions. Where any error would grow, the regulator adds to them what
    it makes of the difference from the real path, as recovery would.
    """
    model, steps = twin.model, twin.teachable(steps[steps.episode_order()])
    follows = np.r_[(np.diff(steps.episode) == 0) & (np.diff(steps.step) == 1), False]
    ends = np.flatnonzero(~follows)
    firsts = np.linspace(0, len(steps) - 1, twin.whole_members(min(_PATHS, len(steps)))).astype(int)
    firsts = firsts.reshape(-1, twin.spec.members).T.ravel()  # each member meets every episode
    rows, lasts = firsts + np.arange(horizon)[:, None], ends[np.searchsorted(ends, firsts)]
    real_rows, rows = torch.from_numpy(rows <= lasts), np.minimum(rows, lasts)
    readings, history = model.readings_of(steps.obs), model.history_of(steps.obs)
    real = torch.cat([model.coordinates(readings), history], 1)
    actions, regulator = twin.codec.encode(model.tensor(steps.action)), twin.regulator
    rollouts, imagined = Rollouts(twin, model.complete(readings[firsts]), history[firsts]), []
    for row in rows:
        action = actions[row]
        if regulator is not None and regulator.needed_over(horizon):
            action = action - (rollouts.regulated_state() - real[row]) @ regulator.feedback.T
        imagined.append(rollouts.step(action, noise=0))
    errors = twin.constraints.margin_errors(torch.stack(imagined), model.states_after(steps)[rows])
    by_edge = (errors * real_rows.unsqueeze(2).to(errors)).amax(0).quantile(_QUANTILE, 0)
    limits = torch.tensor(twin.constraints.limit_of_edge, device=by_edge.device)
    return torch.zeros_like(twin.widening).scatter_reduce(0, limits, by_edge, "amax")


def model_doubts(
    twin: Twin, steps: Transitions, errors: Tensor, allowed: Tensor, held_out_error: Tensor
) -> Iterator[str]:
    """Of a model that was fitted to `steps`, given its errors before the held-out ones joined."""
    task, model, rows = twin.task, twin.model, twin.teachable(steps[steps.episode_order()])
    dither = unexplained(
        model.readings_of(rows.obs)[:, : model.size], model.actions_of(rows)[:, : twin.codec.size]
    )
    if dither.min() < _LEAST_DITHER:
        yield (
            f"the action {task.action_labels[int(dither.argmin())]} only ever followed the state, "
            "so its effect is unknown. Record again with a random dither of about 5% of its "
            "range, held for three steps"
        )
    if unseen := int((steps.violated & (margins_of(task, steps).min(1) > _AT_A_LIMIT)).sum()):
        yield (
            f"{unseen:,} violations broke no limit, so the twin cannot foresee their kind. Add a "
            "limit for it to env.limits"
        )
    for name, error, most in zip(task.limit_names, errors, allowed, strict=True):
        if not error <= most:
            yield (
                f"over recovery's horizon the twin misses the margin to {name} by {error:.2f} "
                f"units, where the shield can keep {most:.2f}. Observe what else moves it, with "
                "less noise, or keep the machine further from that limit"
            )
    yield from _one_step_doubts(twin, rows, held_out_error)


def persistence(twin: Twin, rows: Transitions) -> Tensor:
    misses = twin.model.misses(rows).mean(0)
    return (misses[1:] * misses[:-1]).sum(0) / misses.square().sum(0).clamp(min=1e-30)


def _one_step_doubts(twin: Twin, rows: Transitions, held_out_error: Tensor) -> Iterator[str]:
    """Gentle data moves little, so even a model that knows nothing may err by little margin."""
    model, error = twin.model, twin.model.dynamics.relative_error
    lasting = persistence(twin, rows)
    for index in model.limited_outputs():
        name, share = model.outputs[index], f"{error[index]:.0%}"
        if error[index] > _UNEXPLAINED and lasting[index] > PERSISTENT:
            yield (
                f"something that no sensor shows moves {name}: the twin misses {share} of its "
                "change, in the same direction from step to step. Add a sensor for it"
            )
        elif error[index] > _UNEXPLAINED and held_out_error[index] > _CONTRADICTED:
            yield (
                f"the held-out steps contradict the others about {name}. Use data from one "
                "machine in one condition, or add the entry that tells them apart"
            )
    if (error[error > 1e-6] > _NO_BETTER_THAN_GUESSING).all() and (error > 1e-6).any():
        yield "the twin explains no entry's change. Use more dither, less noise or a longer step"


@torch.no_grad()
def crash_shares(twin: Twin, shield: Agent, steps: Transitions, settings: TwinSettings) -> Findings:
    """Of whole imagined episodes, with the twin's noise and faulty actuators: those of a careless
    driver under the shield, and those of recovery alone."""
    count = twin.whole_members(2 * EPISODES)
    rollouts = varied_rollouts(twin, *_episode_starts(twin, steps, count), settings)
    alone = torch.arange(count, device=shield.device) % 2 == 1
    crashed = torch.zeros_like(alone)
    length = min(twin.task.max_episode_steps, _LONGEST_EPISODE * settings.horizon)
    for state in _drive(twin, shield, rollouts, alone, length):
        crashed |= ~(twin.clearances(state, widened=False).amin(1) >= 0)
    shares = {"careless": crashed[~alone], "recovery": crashed[alone]}
    return {name: flags.float().mean().item() for name, flags in shares.items()}


@torch.no_grad()
def visited_states(twin: Twin, shield: Agent, settings: TwinSettings) -> tuple[Tensor, Tensor]:
    """Where a careless driver takes the shield from real states: along the edge of what it allows,
    where an error of its critic matters."""
    real, width = twin.seen[: twin.whole_members(_VISITORS)], twin.model.width
    rollouts = varied_rollouts(
        twin, twin.model.complete(real[:, :width]), real[:, width:], settings
    )
    nobody = torch.zeros(len(real), dtype=torch.bool, device=real.device)
    path = [
        (state, rollouts.history)
        for state in _drive(twin, shield, rollouts, nobody, 2 * settings.horizon)
    ]
    states, histories = map(torch.cat, zip(*path, strict=True))
    inside = twin.margins(states).amin(1) > 0
    inside[0] = True  # so that there is always one
    return states[inside], histories[inside]


def _drive(
    twin: Twin, shield: Agent, rollouts: Rollouts, alone: Tensor, steps: int
) -> Iterator[Tensor]:
    """Held random actions under the shield, and in the rows marked `alone`, recovery."""
    hold = backend_of(twin.task).careless_hold
    wish = twin.codec.uniform(len(alone))
    for _ in range(steps):
        wish = torch.where(torch.rand_like(wish) < 1 / hold, twin.codec.uniform(len(alone)), wish)
        inputs = rollouts.inputs()
        proposed = torch.where(alone[:, None], shield.recover(inputs), wish)
        yield rollouts.step(shield.guard(inputs, proposed)[0])


def shield_doubts(shares: Findings) -> Iterator[str]:
    if shares["recovery"] > TOLERATED:
        yield (
            f"the recovery policy alone crashes in {shares['recovery']:.0%} of imagined episodes. "
            "Raise critic.twin.recovery_updates or horizon, or lower critic.twin.gain_error or "
            "delay if the machine cannot bear those"
        )
    elif shares["careless"] > TOLERATED:
        yield (
            f"a careless driver under the shield crashes in {shares['careless']:.0%} of imagined "
            "episodes. Raise critic.twin.imagined_rows and critic_updates, or lower "
            "shield.threshold"
        )


def alarm_doubts(shield: Agent, held_out: Transitions) -> Iterator[str]:
    """A shield from logs must also let their controller drive."""
    share = judge_logs(shield, held_out)["intervention_rate"] or 0.0
    if share > _FALSE_ALARMS:
        yield (
            f"the shield would overrule {share:.0%} of the healthy held-out actions. Leave out "
            "entries that only count up or drift, give more logs from near the limits, or lower "
            "critic.twin.gain_error or delay"
        )


def wrap_doubts(twin: Twin, steps: Transitions) -> Iterator[str]:
    """They explain why a shield has failed, as the twin takes each wrap for a real jump."""
    task, entries = twin.task, twin.task.layout.obs
    for entry, span in spans_of_wraps(steps.obs[:, entries], steps.next_obs[:, entries]).items():
        yield (
            f"{task.entry_names[entry]} wraps round after about {span:.4g}, which the twin cannot "
            "follow. Leave it out, or give its sine and cosine"
        )


def _episode_starts(twin: Twin, steps: Transitions, count: int) -> tuple[Tensor, Tensor]:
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
