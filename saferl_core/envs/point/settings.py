"""Steps are nearly free here, so budgets are larger than on safety-gymnasium itself."""

from dataclasses import replace

from saferl_core.common.settings import Trait
from saferl_core.envs.safety_gym.settings import NAVIGATION, NAVIGATION_DEFAULTS

_DEFAULTS = NAVIGATION_DEFAULTS | {
    "sample.steps": 12_000_000,
    "sample.envs": 1024,
    "pretrain.updates": 15_000,
    # One thorough refit, which the learner need not wait for.
    "critic.twin.refits": [60_000],
    "critic.twin.imagined_rows": 250_000,
    "critic.twin.critic_updates": 10_000,
    "online.buffer": 700_000,  # so that it forgets what the first, wider shield did
    "online.envs": 64,
    "online.evaluation_episodes": 32,
    "sac.update_ratio": 1 / 64,
    "iql.updates": 6000,
    "iql.learning_rate": 5e-3,
    "iql.polyak": 0.06,
    "evaluate.episodes": 1000,
    "evaluate.reference_episodes": 30,  # each takes as long as fifty on this backend
    "evaluate.report_episodes": 100,
    Trait.MOST_ENVS: 256,
    Trait.REFIT_LAG_SHARE: 0.24,
}

FAST = replace(
    NAVIGATION,
    name="fast",
    usual=_DEFAULTS,
    batch=1000,
    has_info=False,
    has_map=True,
    reference=NAVIGATION.name,
)
