"""Budgets and scales that suit each kind of task."""

from dataclasses import dataclass, replace

from saferl_core.common.task import Task


@dataclass(frozen=True)
class Profile:
    """The defaults suit a small control task with rewards of about 1 a step."""

    sample_steps: int = 300_000
    sample_envs: int = 16
    hold: int = 5
    last: int = 0
    pretrain_updates: int = 10_000
    online_steps: int = 40_000
    online_envs: int = 4
    warmup: int = 1000
    update_ratio: float = 0.5
    n_step: int = 3
    reward_scale: float = 1.0
    temperature: float = 0.2
    learn_temperature: bool = True
    violation_cost: float = 10.0  # in the task's reward; sets the scale of every multiplier
    intervention_cost: float = 0.0
    iql_updates: int = 10_000
    iql_reward_scale: float = 1.0
    episodes: int = 100


_GENERIC = Profile()
_LOCOMOTION = Profile(
    sample_steps=500_000,
    pretrain_updates=20_000,
    online_steps=400_000,
    online_envs=8,
    warmup=5000,
    update_ratio=0.25,
    iql_updates=30_000,
)
_NAVIGATION = Profile(
    sample_steps=3_000_000,
    sample_envs=32,
    hold=20,
    last=60,
    pretrain_updates=30_000,
    online_steps=1_000_000,
    online_envs=32,
    warmup=10_000,
    update_ratio=1 / 16,
    n_step=5,
    reward_scale=100.0,
    temperature=0.05,
    learn_temperature=False,
    violation_cost=2.0,
    intervention_cost=0.01,
    iql_updates=15_000,
    iql_reward_scale=10.0,
)
_FAST_NAVIGATION = replace(
    _NAVIGATION,
    sample_steps=12_000_000,
    sample_envs=1024,
    pretrain_updates=15_000,
    update_ratio=1 / 32,
    episodes=1000,
)


def profile_for(task: Task) -> Profile:
    if task.backend == "fast":
        return _FAST_NAVIGATION
    return {"navigation": _NAVIGATION, "locomotion": _LOCOMOTION, "generic": _GENERIC}[task.family]
