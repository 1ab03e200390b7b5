"""Any Gymnasium task. It has no profile of its own."""

from saferl_core.common.task import Backend

GYMNASIUM = Backend("generic", "gymnasium", is_the_users=True)
