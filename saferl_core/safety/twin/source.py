"""The source of shields that needs no crash, and its first fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.settings import KEPT_MARGIN, RISK_AT_A_LIMIT
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.warm_start import saved_safety
from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.plugin import Plugin
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.networks import NetworkSpec
from saferl_core.runtime.job import Curve
from saferl_core.safety.settings import PretrainSettings
from saferl_core.safety.source import Online, SafetyJob, SourceConfig, Untouched, risk_critic_spec
from saferl_core.safety.twin.backups import LinearBackup
from saferl_core.safety.twin.findings import (
    Check,
    FailedCheck,
    Findings,
    as_a_sentence,
)
from saferl_core.safety.twin.fitting import Fit
from saferl_core.safety.twin.kinds import new_twin
from saferl_core.safety.twin.plant.effects import unconfirmed
from saferl_core.safety.twin.refits import Refits, announce
from saferl_core.safety.twin.simulated import SIMULATED
from saferl_core.safety.twin.storage import FILE, save_twin

_RECOVERY = NetworkSpec(width=64, depth=2)  # small, as it acts in every imagined step


@dataclass(frozen=True)
class ImaginedCrashes(Plugin):
    kind = "twin"
    config: SourceConfig

    def pretrain(
        self, settings: PretrainSettings, data: Transitions, held_out: Transitions | None = None
    ) -> SafetyJob:
        if settings.warm_start != NO_FILE:
            task = self.config.task
            saved = saved_safety(Path(settings.warm_start), task, "twin")
            return Untouched(Agent(task, safety=saved))
        return FirstFit(self.config, settings.updates, data, held_out)

    def refitter(self, run: Online) -> Refits | None:
        """A saved shield comes without its twin, and stays as it is."""
        return Refits(self.config, run) if (run.pretrained / FILE).exists() else None


class FirstFit(SafetyJob):
    resumable = ("fitted", "twin", "agent", "findings", "curve")
    unit, total = "fits", 3

    def __init__(
        self, config: SourceConfig, updates: int, data: Transitions, held_out: Transitions | None
    ) -> None:
        if not len(data):
            raise SaferlError("A twin needs first data. Set sample.kind back to auto.")
        assert config.recovery is not None
        task, device = config.task, config.compute.device
        self.data = data if held_out is None else Transitions.concatenate([data, held_out])
        self.twin = new_twin(task, self.data, config.critic.twin.members).to(device)
        has_a_law = isinstance(self.twin.backup, LinearBackup)
        spec = SafetySpec(
            encoder=self.twin.model.features(),
            critic=risk_critic_spec(config.critic),
            recovery="deterministic" if has_a_law else config.recovery.policy,
            has_value=False,
            recovery_network=_RECOVERY,
            source="twin",
            regulated=has_a_law,
        )
        self.agent = Agent(task, safety=(safety := SafetyModel(task.actions, spec))).to(device)
        steps = with_past(task, self.data)
        self._updates, self._held_out = updates, None if held_out is None else steps[len(data) :]
        guard = ShieldSpec(type=config.shield_type, threshold=RISK_AT_A_LIMIT - KEPT_MARGIN)
        self._simulated = config.simulated
        simulated = None if config.simulated is None else with_past(task, config.simulated)
        self._fit = Fit(self.twin, safety, steps, config.critic, guard, True, simulated)
        self.findings = Findings()
        self.fitted, self.curve = 0, Curve(self.total)

    @property
    def done(self) -> int:
        return self.fitted

    def advance(self) -> None:
        if self.fitted == 0:
            print("Fitting a model of the task, and testing it on held-out steps.", flush=True)
            self.findings = self._fit.fit_model(self._held_out)
            found = {f"twin_error_{name}": error for name, error in self.findings.error.items()}
        elif self.fitted == 1:
            print("Learning to recover in that model.", flush=True)
            found = self._fit.fit_recovery(self.findings)
        else:
            print("Learning the safety critic, and testing the shield in the model.", flush=True)
            self._fit.bear(self.findings.gain_error)
            found = self._fit.fit_critic(self.findings, self._updates)
            if self._held_out is not None and len(self._held_out):
                self._fit.test_on_logs(self.findings, self._held_out)
            elif self.twin.task.real and (self.data.proposed != self.data.action).any():
                self._fit.test_on_the_controller(self.findings)
            self._name_what_is_unstated()
        self.fitted += 1
        self.curve.mark(self.fitted, found)

    def _name_what_is_unstated(self) -> None:
        findings = self.findings
        if findings.trusted:
            for hint in findings.hints:
                warn(as_a_sentence(hint))
        else:  # first, as they explain many a failure
            causes = [FailedCheck(Check.UNSTATED_PROPERTY, hint) for hint in findings.hints]
            findings.failed_checks = causes + findings.failed_checks

    def save(self, folder: Path) -> dict[str, Any]:
        announce(self._fit.safety, self.findings, self.twin.task)
        if self._held_out is not None and not self.twin.task.effects:
            print(unconfirmed(self.findings.effects))
        save_twin(self.twin, folder)
        return (
            super().save(folder) | {"twin": self.findings.figures()} | self._save_simulated(folder)
        )

    def _save_simulated(self, folder: Path) -> dict[str, Any]:
        if (steps := self._simulated) is None:
            return {}
        if objection := self.findings.distrust_of_the_simulator:
            warn(f"The run does not trust the simulator, and goes on without it: {objection}.")
        else:
            write_transitions(folder / SIMULATED, Header.of(self.twin.task), [steps])
        return {"simulated": {"steps": len(steps), "violations": int(steps.violated.sum())}}
