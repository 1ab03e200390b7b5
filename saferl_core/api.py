"""The public Python API, described in docs/api.md. Everything else in the package may change."""

from saferl_core.agent.storage import load_agent
from saferl_core.common.errors import SaferlError
from saferl_core.datasets.parquet import read_transitions
from saferl_core.deployment.shield import load_shield
from saferl_core.deployment.wrapper import ShieldWrapper
from saferl_core.jobs.pipeline import run
from saferl_core.learners.iql.learner import Iql
from saferl_core.learners.learner import Learner
from saferl_core.learners.penalties import CostLimit, Penalty
from saferl_core.learners.ppo.learner import Ppo, Rollouts
from saferl_core.learners.sac.learner import Sac
from saferl_core.nn.networks import Ensemble
from saferl_core.rollout.actors import Decision
from saferl_core.rollout.sampler import Sampler
from saferl_core.rollout.single import make_env
from saferl_core.rollout.transforms import before_violations, with_absorbing_states
from saferl_core.safety.crashes.learner import SafetyCritic

__all__ = [
    "CostLimit",
    "Decision",
    "Ensemble",
    "Iql",
    "Learner",
    "Penalty",
    "Ppo",
    "Rollouts",
    "Sac",
    "SaferlError",
    "SafetyCritic",
    "Sampler",
    "ShieldWrapper",
    "before_violations",
    "load_agent",
    "load_shield",
    "make_env",
    "read_transitions",
    "run",
    "with_absorbing_states",
]
