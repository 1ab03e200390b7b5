"""The last actions and readings, beside each observation. Only tables in memory hold them."""

from dataclasses import replace

import numpy as np

from saferl_core.common.layout import Layout
from saferl_core.common.task import Actions, Task
from saferl_core.datasets.transitions import Transitions, TransitionsWithPast


def blank_history(actions: Actions, rows: int, depth: int) -> np.ndarray:
    return np.tile(np.array(actions.at_reset, np.float32), (rows, depth))


def first_inputs(layout: Layout, actions: Actions, obs: np.ndarray) -> np.ndarray:
    """At an episode's first step, each earlier reading is the first observation."""
    history = blank_history(actions, len(obs), layout.history)
    return np.hstack(layout.pieces(obs, history, np.tile(obs, layout.window)))


def pushed(past: np.ndarray, newest: np.ndarray) -> np.ndarray:
    return np.concatenate([newest, past], -1)[..., : past.shape[-1]]


def beside_past(layout: Layout, steps: Transitions, inputs: np.ndarray) -> TransitionsWithPast:
    """`inputs` are those on which each step was decided."""
    if not layout.depth:
        return TransitionsWithPast(**vars(steps))
    after = np.hstack(layout.after(inputs, steps.action, steps.next_obs))
    return replace(TransitionsWithPast(**vars(steps)), obs=inputs, next_obs=after)


def with_past(task: Task, steps: Transitions, layout: Layout | None = None) -> TransitionsWithPast:
    """From the table's own rows, in any order. A gap is taken as an episode's beginning."""
    layout, order = layout or task.layout, steps.episode_order()
    if not layout.depth:
        return TransitionsWithPast(**vars(steps))
    follows = (np.diff(steps.episode[order]) == 0) & (np.diff(steps.step[order]) == 1)
    now, then = order[1:][follows], order[:-1][follows]
    inputs = first_inputs(layout, task.actions, steps.obs)
    for _ in range(layout.depth):  # each pass carries the past one row further
        inputs[now] = np.hstack(layout.after(inputs[then], steps.action[then], steps.obs[now]))
    return beside_past(layout, steps, inputs)


def without_past(task: Task, steps: TransitionsWithPast) -> Transitions:
    entries = task.layout.obs
    obs, next_obs = steps.obs[:, entries], steps.next_obs[:, entries]
    return replace(Transitions(**vars(steps)), obs=obs, next_obs=next_obs)
