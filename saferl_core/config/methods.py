"""A method is data: what it puts in each slot. No code branches on a method's name."""

from saferl_core.common.settings import Trait

# A penalty alone teaches only through the learner's own episodes, which fewer copies finish sooner.
METHODS: dict[str, dict[str, object]] = {
    "twin_rrl": {"shield.type": "recovery", "critic.source": "twin"},
    "dea_rrl": {"shield.type": "recovery", "critic.backup": "insample"},
    "recovery_rl": {"shield.type": "recovery"},
    "composite_rrl": {"shield.type": "recovery", "critic.backup": "shielded"},
    "sac": {},
    "reward_penalty": {"penalty.type": "reward", Trait.METHOD_ENVS: 16},
    "lagrangian": {"penalty.type": "lagrangian"},
    "rspo": {"penalty.type": "decaying", Trait.METHOD_ENVS: 16},
    "rcpo": {"penalty.type": "rcpo"},
    "sqrl": {"penalty.type": "lagrangian", "shield.type": "filter", Trait.METHOD_ENVS: 64},
    "wcsac": {"penalty.type": "lagrangian", "critic.type": "iqn", "critic.measure": "cvar"},
    "dsac": {"sac.critic": "iqn"},
    "awr": {"online.learner": "awr"},
    "ppo": {"online.learner": "ppo"},
    "ppo_lagrangian": {
        "online.learner": "ppo",
        "penalty.type": "cost_limit",
        "penalty.gains": [0.0, 0.05, 0.0],
    },
    "sac_pid": {"penalty.type": "cost_limit"},
}
