"""The source that DEA-RRL, Recovery RL and the baselines share."""

from dataclasses import dataclass

from saferl_core.datasets.transitions import Transitions
from saferl_core.safety.crashes.fine_tuning import FineTuning
from saferl_core.safety.crashes.pretraining import Pretraining
from saferl_core.safety.settings import PretrainSettings
from saferl_core.safety.source import Online, SourceConfig


@dataclass(frozen=True)
class Crashes:
    config: SourceConfig

    def pretrain(
        self, settings: PretrainSettings, data: Transitions, held_out: Transitions | None = None
    ) -> Pretraining:
        return Pretraining(self.config, settings, data)

    def refitter(self, run: Online) -> FineTuning | None:
        tunes = run.critic_update_ratio or run.recovery_update_ratio
        return FineTuning(self.config, run) if tunes else None
