"""safety-gymnasium's own simulators."""

from dataclasses import replace

from saferl_core.common.task import Backend

NAVIGATION = Backend(
    "navigation",
    "reference",
    ("navigation",),
    random_action_hold=20,
    step_seconds=0.0004,
    has_a_window=False,
    takes_kwargs=False,
    scales_features=True,
)
LEGGED = replace(NAVIGATION, family="legged navigation", profiles=("navigation", "legs"))
LOCOMOTION = Backend("locomotion", "reference", ("velocity",))
