"""Any Gymnasium task. Each key's own usual value was chosen for these."""

from saferl_core.common.task import Backend

GYMNASIUM = Backend("generic", "gymnasium", steps_slowly=False)
