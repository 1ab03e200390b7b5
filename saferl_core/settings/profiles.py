"""Budgets and scales that suit each kind of task."""

from dataclasses import dataclass, replace

from saferl_core.common.task import Task


@dataclass(frozen=True)
class Profile:
    """The defaults suit a small control task with rewards of about 1 a step."""

    sample_steps: int = 1_000_000
    sample_envs: int = 64
    hold: int = 5
    feedback_share: float = 0.9
    last: int = 0
    pretrain_updates: int = 12_000
    # An unstable plant is safe under few actions, and the value must follow just those.
    expectile: float = 0.03
    risk_discount: float = 0.98
    threshold: float = 0.3
    task_threshold: float = 0.3  # for the task backup, which expects no rescue and scores higher
    online_steps: int = 30_000
    online_envs: int = 4
    warmup: int = 1000
    update_ratio: float = 0.5
    n_step: int = 3
    discount: float = 0.99
    learning_rate: float = 1e-3
    polyak: float = 0.01
    reward_scale: float = 1.0
    temperature: float = 0.2
    learn_temperature: bool = True
    violation_cost: float = 10.0  # in the task's reward; sets the scale of every multiplier
    tolerated_risk: float = 0.02
    intervention_cost: float = 0.0
    iql_updates: int = 10_000
    iql_reward_scale: float = 1.0
    episodes: int = 100


_GENERIC = Profile()
_LOCOMOTION = Profile(
    sample_steps=500_000,
    sample_envs=16,
    feedback_share=0.3,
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
    feedback_share=0.0,
    last=60,
    pretrain_updates=30_000,
    expectile=0.15,
    risk_discount=0.975,
    threshold=0.22,
    task_threshold=0.55,
    online_steps=1_000_000,
    online_envs=32,
    warmup=10_000,
    update_ratio=1 / 16,
    n_step=5,
    discount=0.98,
    learning_rate=2e-3,
    polyak=0.02,
    reward_scale=100.0,
    temperature=0.05,
    learn_temperature=False,
    violation_cost=6.0,
    tolerated_risk=0.1,
    intervention_cost=0.02,
    iql_updates=15_000,
    iql_reward_scale=10.0,
)
_FAST_NAVIGATION = replace(
    _NAVIGATION,
    sample_steps=12_000_000,
    sample_envs=1024,
    pretrain_updates=15_000,
    online_steps=800_000,
    online_envs=64,
    update_ratio=1 / 50,
    iql_updates=10_000,
    episodes=1000,
)


def profile_for(task: Task) -> Profile:
    if task.backend == "fast":
        return _FAST_NAVIGATION
    return {"navigation": _NAVIGATION, "locomotion": _LOCOMOTION, "generic": _GENERIC}[task.family]
