"""The history of actions and readings beside each step."""

import numpy as np

from saferl_core.datasets.past import with_past
from tests.harness import assert_same_rows, finish, online_job, settle, table, toy
from tests.twins import REMEMBERS


def test_history_is_newest_first_and_never_crosses_an_episode_or_a_gap():
    _, task = settle(
        toy("Echo") | {"env.kwargs": {"low": 0, "high": 18}, "env.history": 2, "method": "sac"}
    )
    steps = table(5, episode=[0, 1, 0, 0, 1], step=[2, 0, 0, 1, 2], action=np.c_[[3, 4, 1, 2, 5]])
    wide = with_past(task, steps)
    assert wide.obs[:, 1:].tolist() == [[2, 1], [9, 9], [9, 9], [1, 9], [9, 9]]
    assert wide.next_obs[:, 1:].tolist() == [[3, 2], [4, 9], [1, 9], [2, 1], [5, 9]]


def test_the_learner_remembers_what_a_stored_replay_gives_and_stores_it_raw():
    job = finish(online_job(REMEMBERS | {"env.max_episode_steps": 6}))
    (stored,), kept = job.replay.by_episode(), job.replay.table
    assert stored.obs.shape == (40, 2)
    assert_same_rows(with_past(job.agent.task, stored), kept[kept.episode_order()])
