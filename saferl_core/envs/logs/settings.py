"""Nothing can be stepped, so every budget of steps is 0."""

from saferl_core.common.task import LOGS_ID, Backend

STEPPING_KEYS = ("sample.steps", "online.steps", "evaluate.episodes")
LOGS = Backend(
    LOGS_ID,
    "none",
    usual=dict.fromkeys((*STEPPING_KEYS, "iql.updates"), 0),
    runs=False,
    has_info=False,
    takes_kwargs=False,
)
