"""The first fit of twin and shield, and their refits on all real steps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.warm_start import saved_safety
from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.settings import NO_FILE
from saferl_core.datasets.history import with_history
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.descent import Diagnostics
from saferl_core.nn.networks import NetworkSpec
from saferl_core.runtime.job import Curve
from saferl_core.safety.settings import PretrainSettings
from saferl_core.safety.source import Brief, Online, SafetyJob, Untouched, risk_critic_spec
from saferl_core.safety.twin.rehearsal import fit_critic, fit_recovery
from saferl_core.safety.twin.rollouts import inputs, random_history
from saferl_core.safety.twin.storage import FILE, load_twin, new_twin, save_twin
from saferl_core.safety.twin.twin import Twin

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

    def refitter(self, run: Online) -> "Refits | None":
        """A saved shield comes without its twin, and stays as it is."""
        return Refits(self.brief, run) if (run.pretrained / FILE).exists() else None


def _fit_twin(
    twin: Twin, model: SafetyModel, brief: Brief, steps: Transitions, widen: bool = True
) -> Diagnostics:
    twin.fit(steps, brief.critic.twin.dynamics_updates, widen)
    model.encoder.forget()
    obs = twin.tensor(steps.obs[:, : brief.task.obs_size])
    model.encoder.observe(inputs(twin, obs, random_history(twin, len(obs))))  # any may come
    if doubts := twin.doubts():
        warn(
            f"The twin is too poor to trust: {'; '.join(doubts)}. The shield will keep close to "
            "the data, and may still fail. It helps to observe the whole state, with less noise."
        )
    if unseen := int((steps.violated & (margins_of(brief.task, steps).min(1) > 0.01)).sum()):
        warn(
            f"{unseen:,} violations broke no limit, so the twin cannot foresee their kind. Add a "
            "limit for it to env.limits, or use method dea_rrl."
        )
    return {f"twin_error_{name}": error for name, error in twin.errors().items()}


def _standing(twin: Twin) -> dict[str, Any]:
    return {"twin": {"trusted": not twin.doubts(), "error": twin.errors()}}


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
            found = _fit_twin(twin, model, self._brief, with_history(self._brief.task, self.data))
        elif self.fitted == 1:
            found = fit_recovery(model, twin, critic.twin, critic.twin.recovery_updates, True)
        else:
            found = fit_critic(model, twin, critic, self._updates, critic.twin.first_caution)
        self.fitted += 1
        self.curve.mark(self.fitted, found)

    def save(self, folder: Path) -> dict[str, Any]:
        save_twin(self.twin, folder)
        return super().save(folder) | _standing(self.twin)


class Refits:
    resumable: tuple[str, ...] = ("twin", "fitted_at")

    def __init__(self, brief: Brief, run: Online) -> None:
        self._brief, self._run = brief, run
        self._first = with_history(brief.task, run.offline())
        self.twin, self.fitted_at = load_twin(run.pretrained).to(brief.hardware.device), 0

    def catch_up(self, steps: int) -> Diagnostics:
        critic, replay, model = self._brief.critic, self._run.replay, self._run.agent.safety
        settings = critic.twin
        if not any(
            self.fitted_at < due <= replay.added for due in (*settings.refits, settings.settles_at)
        ):
            return {}
        assert model is not None
        twin, self.fitted_at = self.twin, replay.added
        real = Transitions.concatenate([self._first, replay.table[: len(replay)]])
        # New ground is a guess until a later refit has checked it, so the last opens none.
        settled = 0 < settings.settles_at <= replay.added
        found = _fit_twin(twin, model, self._brief, real, widen=not settled)
        found |= fit_recovery(model, twin, settings, -(-settings.recovery_updates // 4), False)
        caution = settings.first_caution if twin.doubts() else 0.0
        return found | fit_critic(model, twin, critic, settings.critic_updates, caution)

    def save(self, folder: Path) -> dict[str, Any]:
        save_twin(self.twin, folder)
        return _standing(self.twin)
