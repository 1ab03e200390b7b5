"""The online learners, each built from its own keys."""

from collections.abc import Callable
from typing import Any

from saferl_core.learners.awr.learner import Awr
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.learners.ppo.learner import Ppo
from saferl_core.learners.sac.learner import Sac

LEARNERS: dict[str, Callable[[Any, Experience], Learner]] = {
    "sac": lambda params, experience: Sac(params.sac, experience),
    "awr": lambda params, experience: Awr(params.awr, experience),
    "ppo": lambda params, experience: Ppo(params.online.ppo, experience),
}
