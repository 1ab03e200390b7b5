"""From one table of transitions to another. Each takes rows in episode order."""

from dataclasses import replace

import numpy as np

from saferl_core.datasets.transitions import Transitions

_NEVER = np.iinfo(np.int64).max


def steps_until(episode: np.ndarray, step: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each row, the steps to its episode's next marked row: 0 on one, huge without one."""
    marks = np.flatnonzero(marked)
    if not len(marks):
        return np.full(len(step), _NEVER)
    following = marks[np.searchsorted(marks, np.arange(len(step))).clip(max=len(marks) - 1)]
    ahead = (episode[following] == episode) & (step[following] >= step)
    return np.where(ahead, step[following] - step, _NEVER)


def last_rows(episode: np.ndarray) -> np.ndarray:
    return np.diff(episode, append=-1) != 0


def before_violations(table: Transitions, last: int) -> Transitions:
    """The `last` steps up to and including each violation."""
    table = table[table.episode_order()]
    return table[steps_until(table.episode, table.step, table.violated) < last]


def with_absorbing_states(table: Transitions) -> Transitions:
    """Discriminator-Actor-Critic's form (Kostrikov et al., 2019).

    One more observation column flags the absorbing state. A terminated step leads into it, and is
    followed by one step within it. Nothing is terminated any more: that step is the truncated end.
    """
    table = table[table.episode_order()]
    source = np.repeat(np.arange(len(table)), 1 + table.terminated)
    added, rows = np.diff(source, prepend=-1) == 0, table[source]
    absorbing = np.eye(1, table.obs.shape[1] + 1, table.obs.shape[1], np.float32)
    obs, next_obs = (np.pad(part, ((0, 0), (0, 1))) for part in (rows.obs, rows.next_obs))
    obs[added], next_obs[rows.terminated] = absorbing, absorbing
    for column in (rows.proposed, rows.action, rows.reward, rows.cost, rows.intervened):
        column[added] = 0
    for column in rows.extras.values():
        column[added] = 0
    return replace(
        rows,
        obs=obs,
        next_obs=next_obs,
        terminated=np.zeros(len(rows), bool),
        truncated=rows.truncated | added,
        step=rows.step + added,
    )


def time_major(table: Transitions, horizon: int) -> dict[str, np.ndarray]:
    """Whole episodes as columns [horizon, episodes, ...], zero where `valid` is false."""
    episodes, column = np.unique(table.episode, return_inverse=True)
    batch = {}
    for name, values in (table.columns() | {"valid": np.ones(len(table), bool)}).items():
        batch[name] = np.zeros((horizon, len(episodes), *values.shape[1:]), values.dtype)
        batch[name][table.step, column] = values
    return batch
