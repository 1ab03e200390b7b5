"""The compiled Point."""

from dataclasses import replace

from saferl_core.envs.safety_gym.settings import NAVIGATION

FAST = replace(
    NAVIGATION,
    name="fast",
    profiles=("navigation", "fast"),
    step_seconds=0.0,
    batch=1000,
    is_compiled=True,
    has_info=False,
    has_map=True,
    reference=NAVIGATION.name,
)
