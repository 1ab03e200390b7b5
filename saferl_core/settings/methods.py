"""A method is data: what it puts in each slot. No code branches on a method's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    learner: str = "sac"
    reward_critic: str = "dqn"
    safety_critic: str = "dqn"
    backup: str = "task"
    measure: str = "neutral"
    penalty: str = "none"
    shield: str = "none"


METHODS = {
    "dea_rrl": Method(backup="insample", shield="recovery"),
    "recovery_rl": Method(shield="recovery"),
    "composite_rrl": Method(backup="shielded", shield="recovery"),
    "sac": Method(),
    "reward_penalty": Method(penalty="reward"),
    "lagrangian": Method(penalty="lagrangian"),
    "rspo": Method(penalty="decaying"),
    "rcpo": Method(penalty="rcpo"),
    "sqrl": Method(penalty="lagrangian", shield="filter"),
    "wcsac": Method(safety_critic="iqn", measure="cvar", penalty="lagrangian"),
    "dsac": Method(reward_critic="iqn"),
    "awr": Method(learner="awr"),
}
