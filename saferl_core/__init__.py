"""Safe reinforcement learning. The public API is `saferl_core.api`."""
