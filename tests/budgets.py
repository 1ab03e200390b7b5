"""Params of runs that take a second or two."""

import torch

from tests.harness import SMALL, TINY_TWIN, toy

LOOP = {"online.steps": 800, "online.warmup": 100, "online.evaluations": 0}
SAC = LOOP | {
    "method": "sac",
    "sac.width": 32,
    "sac.batch_size": 64,
    "sac.critic_learning_rate": 0.01,
}
PPO = LOOP | {
    "method": "ppo",
    "online.warmup": 0,
    "online.ppo.width": 32,
    "online.ppo.round_steps": 50,
    "online.ppo.epochs": 4,
    "online.ppo.actor_learning_rate": 0.003,
    "online.ppo.value_learning_rate": 0.003,
}
FOREVER = toy("Forever") | {"env.max_episode_steps": 5, "online.discount": 0.9}
ORIGIN = torch.zeros(1, 1)
BRIEF = {"online.steps": 40, "online.evaluations": 0, "online.snapshots": 1, "iql.updates": 0}
BRIEF |= {"evaluate.episodes": 2, "evaluate.stress_episodes": 0, "evaluate.video_episodes": 0}
BRIEF |= {"env.max_episode_steps": 10, "runtime.tracking": False, "sac.width": 8}
BRIEF_RUN = BRIEF | {"method": "sac"}
SHIELDED = toy("Cart") | BRIEF | TINY_TWIN | {"env.bounds": [[0, None, 1]]}
UNTRACKED = {"runtime.tracking": False}
TINY = (
    SMALL
    | UNTRACKED
    | {"sample.steps": 300, "online.steps": 40, "pretrain.updates": 2, "iql.updates": 0}
)


def odd(oddity):
    return toy("Odd") | {"env.kwargs": {"oddity": oddity}, "env.step_seconds": 0.2}
