"""A method is data: what it puts in each slot. No code branches on a method's name."""

METHODS: dict[str, dict[str, object]] = {
    "twin_rrl": {"shield.type": "recovery", "critic.source": "twin"},
    "dea_rrl": {"shield.type": "recovery", "critic.backup": "insample"},
    "recovery_rl": {"shield.type": "recovery"},
    "composite_rrl": {"shield.type": "recovery", "critic.backup": "shielded"},
    "sac": {},
    "reward_penalty": {"penalty.type": "reward"},
    "lagrangian": {"penalty.type": "lagrangian"},
    "rspo": {"penalty.type": "decaying"},
    "rcpo": {"penalty.type": "rcpo"},
    "sqrl": {"penalty.type": "lagrangian", "shield.type": "filter"},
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
