"""A machine that is known from its logs alone."""

from saferl_core.common.task import LOGS_ID, Backend

LOGS = Backend(LOGS_ID, "none", ("logs",), runs=False, has_info=False, takes_kwargs=False)
