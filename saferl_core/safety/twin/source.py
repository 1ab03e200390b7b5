"""The source of shields that needs no crash, and its first fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.warm_start import saved_safety
from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.history import with_history
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.networks import NetworkSpec
from saferl_core.runtime.job import Curve
from saferl_core.safety.settings import PretrainSettings
from saferl_core.safety.source import Brief, Online, SafetyJob, Untouched, risk_critic_spec
from saferl_core.safety.twin.refits import Refits, fit_twin, standing
from saferl_core.safety.twin.rehearsal import fit_critic, fit_recovery
from saferl_core.safety.twin.storage import FILE, new_twin, save_twin

_RECOVERY = NetworkSpec(width=64, depth=2)


@dataclass(frozen=True)
class ImaginedCrashes:
    brief: Brief

    def pretrain(self, settings: PretrainSettings, data: Transitions) -> SafetyJob:
        if settings.warm_start != NO_FILE:
            task = self.brief.task
            return Untouched(
                Agent(task, safety=saved_safety(Path(settings.warm_start), task, "twin"))
            )
        return FirstFit(self.brief, settings.updates, data)

    def refitter(self, run: Online) -> Refits | None:
        """A saved shield comes without its twin, and stays as it is."""
        return Refits(self.brief, run) if (run.pretrained / FILE).exists() else None


class FirstFit(SafetyJob):
    resumable = ("fitted", "twin", "agent", "curve")
    unit, total = "fits", 3

    def __init__(self, brief: Brief, updates: int, data: Transitions) -> None:
        if not len(data):
            raise SaferlError("A twin needs first data. Set sample.kind back to auto.")
        assert brief.recovery is not None
        task, device = brief.task, brief.hardware.device
        self._brief, self._updates, self.data = brief, updates, data
        self.twin = new_twin(task, data, brief.critic.twin.members).to(device)
        spec = SafetySpec(
            encoder=self.twin.features(),
            critic=risk_critic_spec(brief.critic),
            recovery=brief.recovery.policy,
            has_value=False,
            recovery_network=_RECOVERY,
            source="twin",
        )
        self._model = SafetyModel(task.actions, spec)
        self.agent = Agent(task, safety=self._model).to(device)
        self.fitted, self.curve = 0, Curve(self.total)

    @property
    def done(self) -> int:
        return self.fitted

    def advance(self) -> None:
        model, twin, critic = self._model, self.twin, self._brief.critic
        if self.fitted == 0:
            found = fit_twin(twin, model, self._brief, with_history(self._brief.task, self.data))
        elif self.fitted == 1:
            found = fit_recovery(model, twin, critic.twin, critic.twin.recovery_updates, True)
        else:
            found = fit_critic(model, twin, critic, self._updates, critic.twin.first_caution)
        self.fitted += 1
        self.curve.mark(self.fitted, found)

    def save(self, folder: Path) -> dict[str, Any]:
        save_twin(self.twin, folder)
        return super().save(folder) | standing(self.twin)
