"""Whole episodes among stored transitions. A replay buffer also holds pieces of episodes."""

import numpy as np

from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Table, TransitionTable


def episode_sums(data: TransitionTable, column: np.ndarray) -> np.ndarray:
    """For each episode, in the order of their ids."""
    return np.bincount(np.unique(data.episode, return_inverse=True)[1], column)


def whole_episodes(data: Table, task: Task, only_a_replay: bool) -> Table:
    """Those with every step from the first on, up to a termination or a time-out.

    The end of training cuts the open episodes, and marks them as time-outs too. Those are shorter
    than the time limit. In a user's files, time-outs may come at any length.
    """
    index = np.unique(data.episode, return_inverse=True)[1]
    lengths, last_steps = np.bincount(index), np.zeros(index.max(initial=-1) + 1, int)
    np.maximum.at(last_steps, index, data.step)
    has_every_step = lengths == last_steps + 1
    terminated = np.bincount(index, data.terminated) > 0
    timed_out = has_every_step & ~terminated & (np.bincount(index, data.truncated) > 0)
    longest = lengths[timed_out].max(initial=0)
    if task.length_is_a_guess:
        least = longest if only_a_replay else 0
    else:
        # A log without next observations lacks the step before each time-out.
        limit = task.max_episode_steps if only_a_replay else task.max_episode_steps - 1
        least = limit if only_a_replay or longest >= limit else 0
    is_whole = has_every_step & (terminated | (timed_out & (lengths >= least)))
    return data[is_whole[index]]
