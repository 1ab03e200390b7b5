"""A penalty that tolerates small risks and punishes large ones."""

from saferl_core.api import Penalty


class SquaredRisk(Penalty):
    def on_actor(self, obs, action):
        return self.multiplier * self.risk(obs, action) ** 2

    def update(self, progress):
        # Ease it in over the first tenth of the run, while the policy is still aimless.
        self.multiplier = self.settings.multiplier * min(1.0, 10 * progress)
