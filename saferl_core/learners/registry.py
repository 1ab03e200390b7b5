"""The online learners. Each has its settings in the section of the same name."""

from collections.abc import Callable
from typing import Any

from saferl_core.learners.awr.learner import Awr
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.learners.sac.learner import Sac

LEARNERS: dict[str, Callable[[Any, Experience], Learner]] = {"sac": Sac, "awr": Awr}
