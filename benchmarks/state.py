"""A benchmark's mock machines stay out of the user's own step log, and out of each other's."""

import os
from pathlib import Path
from unittest.mock import patch


def own_step_log(folder):
    return patch.dict(os.environ, XDG_STATE_HOME=str(Path(folder).resolve() / ".saferl/user"))
