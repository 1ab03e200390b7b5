"""Fitting the twin to all real steps, and its shield anew, while the learner acts."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from saferl_core.agent.safety import SafetyModel
from saferl_core.common.errors import warn
from saferl_core.datasets.history import with_history
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.descent import Diagnostics
from saferl_core.runtime.aside import Aside, Parcel
from saferl_core.safety.source import Brief, Online
from saferl_core.safety.twin.rehearsal import fit_critic, fit_recovery
from saferl_core.safety.twin.rollouts import inputs, random_history
from saferl_core.safety.twin.storage import from_spec, load_twin, save_twin
from saferl_core.safety.twin.twin import Twin

_SENT_ROWS = 60_000
Parcels = tuple[Parcel[Twin], Parcel[SafetyModel]]


def fit_twin(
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


def standing(twin: Twin) -> dict[str, Any]:
    return {"twin": {"trusted": not twin.doubts(), "error": twin.errors()}}


def _refit(
    twin: Twin, model: SafetyModel, brief: Brief, steps: Transitions, at: int
) -> Diagnostics:
    critic, settings = brief.critic, brief.critic.twin
    # New ground is a guess until a later refit has checked it, so the last opens none.
    found = fit_twin(twin, model, brief, steps, widen=not 0 < settings.settles_at <= at)
    found |= fit_recovery(model, twin, settings, -(-settings.recovery_updates // 4), False)
    caution = settings.first_caution if twin.doubts() else 0.0
    return found | fit_critic(model, twin, critic, settings.critic_updates, caution)


def _packed(twin: Twin, model: SafetyModel) -> Parcels:
    build = partial(SafetyModel, twin.spec.task.actions)
    return Parcel(twin, from_spec, twin.spec), Parcel(model, build, model.spec)


def _refit_copies(
    parcels: Parcels, brief: Brief, steps: Transitions, at: int
) -> tuple[Parcels, Diagnostics]:
    device = brief.hardware.device
    twin, model = parcels[0].open().to(device), parcels[1].open().to(device)
    found = _refit(twin, model, brief, steps, at)
    return _packed(twin, model), found


class Refits:
    """With a lag, copies are refitted aside. They take over at a set step, however long that took,
    so the result does not depend on the number of cores."""

    resumable: tuple[str, ...] = ("twin", "begun_at", "fitted_at", "pending")

    def __init__(self, brief: Brief, run: Online) -> None:
        assert run.agent.safety is not None
        self._brief, self._run, self._model = brief, run, run.agent.safety
        self._first = with_history(brief.task, run.offline())
        self.twin = load_twin(run.pretrained).to(brief.hardware.device)
        self.begun_at = self.fitted_at = 0
        self.pending: Transitions | None = None  # what the refit under way learns from
        self._aside: Aside[tuple[Parcels, Diagnostics]] | None = None

    def catch_up(self, steps: int) -> Diagnostics:
        replay, settings = self._run.replay, self._brief.critic.twin
        schedule = (*settings.refits, settings.settles_at)
        if self.pending is None and any(self.begun_at < due <= replay.added for due in schedule):
            real = Transitions.concatenate([self._first, replay.table[: len(replay)]])
            self.begun_at = replay.added
            if not self._run.refit_lag:
                self.fitted_at = replay.added
                return _refit(self.twin, self._model, self._brief, real, replay.added)
            stride = 1 + len(real) // _SENT_ROWS
            self.pending = real[(np.arange(len(real)) % stride == 0) | real.violated]
        return {} if self.pending is None else self._go_on(self.pending)

    def save(self, folder: Path) -> dict[str, Any]:
        save_twin(self.twin, folder)
        return standing(self.twin)

    def _go_on(self, steps: Transitions) -> Diagnostics:
        run, begun = self._run, self.begun_at
        if self._aside is None:  # it has just begun, or the stage has been resumed
            work = partial(
                _refit_copies, _packed(self.twin, self._model), self._brief, steps, begun
            )
            seed = np.random.SeedSequence([self._brief.seed, begun]).generate_state(1).item()
            self._aside = Aside(work, seed)
        if run.replay.added < begun + min(run.refit_lag, (run.steps - begun) // 2):
            return {}
        (twin, model), found = self._aside.result()
        twin.fill(self.twin)
        model.fill(self._model)
        self.fitted_at, self.pending, self._aside = run.replay.added, None, None
        return found
