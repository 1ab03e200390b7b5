"""Budgets and scales that suit safety-gymnasium's tasks."""

from dataclasses import replace

from saferl_core.common.settings import Trait
from saferl_core.common.task import Backend

NAVIGATION_DEFAULTS = {
    "sample.steps": 3_000_000,
    "sample.envs": 32,
    "sample.hold": 20,
    "sample.feedback_share": 0.0,
    "sample.last": 60,
    "pretrain.updates": 30_000,
    "critic.expectile": 0.15,
    "critic.discount": 0.975,
    "critic.twin.horizon": 35,
    "critic.twin.imagined_rows": 200_000,
    "critic.twin.critic_updates": 5000,
    "critic.twin.refits": [20_000, 80_000],
    "critic.twin.settles_at": 0,
    "shield.threshold": 0.22,
    Trait.TASK_BACKUP_THRESHOLD: 0.55,
    "shield.intervention_cost": 0.02,
    "penalty.multiplier": 6.0,
    "penalty.threshold": 0.1,
    Trait.GAIN_FACTOR: 10,
    "online.steps": 1_000_000,
    Trait.PPO_STEPS: 4_000_000,
    "online.ppo.round_steps": 16_384,
    "online.ppo.epochs": 4,
    "online.envs": 32,
    "online.warmup": 10_000,
    "online.discount": 0.99,
    "online.reward_scale": 100.0,
    "sac.optimizer": "soap",
    "sac.update_ratio": 1 / 32,
    "sac.n_step": 5,
    "sac.actor_learning_rate": 2e-3,
    "sac.critic_learning_rate": 2e-3,
    "sac.polyak": 0.02,
    "sac.temperature": 0.05,
    "sac.learn_temperature": False,
    "iql.updates": 15_000,
    "iql.reward_scale": 10.0,
}
_LEGGED_DEFAULTS = NAVIGATION_DEFAULTS | {
    # Random actions take legs nowhere, so a critic's first violations are the learner's.
    "sample.steps": 200_000,
    "pretrain.updates": 2000,
    "critic.learns_online": True,
    # From a few hundred crashes, it would learn the joints' angles at each and not the lidar.
    "critic.berth": 0.2,
    "online.steps": 1_200_000,
    # A bolder learner's crashes have not been measured on legs.
    "online.discount": 0.98,
    "sac.optimizer": "adam",
    "sac.update_ratio": 1 / 16,
}
_LOCOMOTION_DEFAULTS = {
    "sample.steps": 500_000,
    "sample.envs": 16,
    "sample.feedback_share": 0.3,
    "pretrain.updates": 20_000,
    "online.steps": 400_000,
    "online.envs": 8,
    "online.warmup": 5000,
    "sac.update_ratio": 0.25,
    "iql.updates": 30_000,
    # Random actions rarely reach a speed limit, so a critic's first violations are the learner's.
    "critic.learns_online": True,
}

NAVIGATION = Backend(
    "navigation",
    "reference",
    NAVIGATION_DEFAULTS,
    has_a_window=False,
    takes_kwargs=False,
    scales_features=True,
)
LEGGED = replace(NAVIGATION, family="legged navigation", usual=_LEGGED_DEFAULTS)
LOCOMOTION = Backend("locomotion", "reference", _LOCOMOTION_DEFAULTS, method="sac_pid")
