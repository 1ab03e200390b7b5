"""Fitting the twin to all real steps, and its shield anew, while the learner acts."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.settings import KEPT_MARGIN, RISK_AT_A_LIMIT
from saferl_core.agent.shields import ShieldSpec
from saferl_core.common.errors import SaferlError, warn
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.descent import Diagnostics
from saferl_core.runtime.background import Background, Snapshot
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.source import Online, SourceConfig
from saferl_core.safety.twin.fitting import Fit
from saferl_core.safety.twin.kinds import from_spec, kind_of
from saferl_core.safety.twin.rehearsal import Findings, horizon_errors
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.storage import load_twin, save_twin
from saferl_core.safety.twin.twin import Twin

_SENT_ROWS = 60_000  # to a helper process: twice what a fit uses
_SENT_RUN = 100  # steps that are sent in one piece, so that paths can be followed through them
_SENT_START = 10  # steps of every episode, as the rehearsal must start where episodes do
_CHECKED_SHARE = 0.2  # of a run, at its end, in which no new ground is opened

Snapshots = tuple[Snapshot[Twin], Snapshot[SafetyModel]]
Result = tuple[Snapshots, Findings, Diagnostics]


class FailedRehearsal(SaferlError):
    def __init__(self, when: str, findings: Findings) -> None:
        causes = "".join(f"\n - {doubt[0].upper()}{doubt[1:]}." for doubt in findings["doubts"])
        super().__init__(f"The twin is too poor to trust, so the run stops {when}:{causes}")
        self.findings = findings


def announce(safety: SafetyModel, findings: Findings) -> None:
    """To the user, and in the shield itself, which is saved and exported with its doubts."""
    doubts = tuple(findings["doubts"])
    found = {"doubts": doubts, "gain_error": findings["gain_error"]}
    safety.spec = SafetySpec.model_validate(dict(safety.spec) | found)
    if doubts:
        warn(f"The twin is too poor to trust: {'; '.join(doubts)}.")


def _snapshots(twin: Twin, safety: SafetyModel) -> Snapshots:
    build = partial(SafetyModel, twin.task.actions)
    return Snapshot(twin, from_spec, twin.spec), Snapshot(safety, build, safety.spec)


def _refit(
    snapshots: Snapshots,
    critic: CriticSettings,
    device: torch.device,
    guard: ShieldSpec,
    steps: Transitions,
    widen: bool,
) -> Result:
    """It may run in a helper process, to which a class that was given its keys cannot be sent."""
    twin, safety = snapshots[0].open().to(device), snapshots[1].open().to(device)
    fit = Fit(twin, safety, steps, critic, guard, first=False)
    fit.bear(safety.spec.gain_error)
    findings, diagnostics = fit.fit_recovery(fit.fit_model(widen=widen))
    findings, of_critic = fit.fit_critic(findings, critic.twin.critic_updates)
    errors = {f"twin_error_{name}": error for name, error in findings["error"].items()}
    return _snapshots(twin, safety), findings, errors | diagnostics | of_critic


class Refits:
    """Copies are refitted, and take over only once they have been rehearsed.

    With a lag that happens in the background. They then take over at a set step, however long it
    took, so the result does not depend on the number of cores.
    """

    resumable: tuple[str, ...] = ("twin", "findings", "begun_at", "fitted_at", "pending", "owed")

    def __init__(self, config: SourceConfig, run: Online) -> None:
        assert run.agent.safety is not None
        self._config, self._run, self._safety = config, run, run.agent.safety
        self._first = with_past(config.task, run.offline())
        self.twin = load_twin(run.pretrained).to(config.hardware.device)
        spec = self._safety.spec
        self.findings: Findings = {"doubts": list(spec.doubts), "gain_error": spec.gain_error}
        self.begun_at = self.fitted_at = 0
        self.owed = False  # a step has surprised the twin
        self.pending: Transitions | None = None  # what the refit under way learns from
        self._background: Background[Result] | None = None
        settings, usual = config.critic.twin, RISK_AT_A_LIMIT - KEPT_MARGIN
        self._guard = ShieldSpec(type="recovery", threshold=usual)
        if run.agent.shield is not None:
            self._guard = run.agent.shield.spec
        # New ground is a guess until a later refit has checked it, so the last opens none.
        self._settles_at = min(settings.settles_at, int((1 - _CHECKED_SHARE) * run.steps))
        if self._guard.threshold > usual + 1e-6:  # the first fit rehearsed a more careful shield
            fit = Fit(self.twin, self._safety, self._first, config.critic, self._guard, True)
            fit.bear(spec.gain_error)
            tested = fit.test_shield()
            if tested["doubts"] and settings.when_poor == "stop":
                raise FailedRehearsal("before the first shielded step", tested)

    @property
    def trusted(self) -> bool:
        return not self.findings["doubts"]

    @property
    def settings(self) -> TwinSettings:
        """With the gain error that the shield in charge bears."""
        return self._config.critic.twin.bearing(self.findings["gain_error"])

    def catch_up(self, steps: int) -> Diagnostics:
        replay, settings = self._run.replay, self._config.critic.twin
        schedule = (*settings.refits, self._settles_at)
        due = self.owed or any(self.begun_at < step <= replay.added for step in schedule)
        if self.pending is None and due:
            real = self.real_steps()
            why = "after a surprise" if self.owed else "as planned"
            print(f"Fitting twin and shield anew at {replay.added:,} steps, {why}.", flush=True)
            self.begun_at, self.owed = replay.added, False
            if self._run.refit_lag:
                runs = (real.episode + real.step // _SENT_RUN) % (1 + len(real) // _SENT_ROWS)
                real = real[(runs == 0) | real.violated | (real.step < _SENT_START)]
            self.pending = real
        return {} if self.pending is None else self._go_on(self.pending)

    def save(self, folder: Path) -> dict[str, Any]:
        """Before the agent is saved, which then carries any doubts."""
        announce(self._safety, self.findings)
        save_twin(self.twin, folder)
        latest = self.real_steps(since=self.fitted_at)
        reasons = kind_of(self.twin).explain(self.twin, self._safety, latest, self.settings)
        return {"twin": self.findings | reasons | {"trusted": self.trusted}}

    def real_steps(self, since: int | None = None) -> Transitions:
        replay = self._run.replay
        if since is not None:
            return replay.table[np.arange(since, replay.added)[-len(replay) :] % replay.capacity]
        first = copy.copy(self._first)
        first.episode = first.episode - first.episode.max() - 1  # the replay counts from 0 too
        return Transitions.concatenate([first, replay.table[: len(replay)]])

    def _go_on(self, steps: Transitions) -> Diagnostics:
        run, begun = self._run, self.begun_at
        if self._background is None:  # it has just begun, or the stage has been resumed
            widen = not 0 < self._settles_at <= begun
            copies = _snapshots(self.twin, self._safety)
            critic, device = self._config.critic, self._config.hardware.device
            work = partial(_refit, copies, critic, device, self._guard, steps, widen)
            seed = np.random.SeedSequence([self._config.seed, begun]).generate_state(1).item()
            self._background = Background(work, seed, elsewhere=run.refit_lag > 0)
        if run.replay.added < begun + min(run.refit_lag, (run.steps - begun) // 2):
            return {}
        (twin, safety), findings, diagnostics = self._background.result()
        self.pending, self._background = None, None
        if findings["doubts"] and self._still_right():
            warn(f"A refit is set aside, and the shield stays: {'; '.join(findings['doubts'])}.")
            return diagnostics
        if findings["doubts"] and self._config.critic.twin.when_poor == "stop":
            raise FailedRehearsal(f"after {begun:,} online steps", findings)
        twin.fill(self.twin)
        safety.fill(self._safety)
        self.findings, self.fitted_at = findings, run.replay.added
        return diagnostics

    def _still_right(self) -> bool:
        """Whether the twin in charge passed its rehearsal, and predicts the steps since then."""
        settings, new = self._config.critic.twin, self.real_steps(since=self.fitted_at)
        if not self.trusted or new.violated.any() or not len(self.twin.teachable(new)):
            return False
        kept = KEPT_MARGIN + self.twin.widening + settings.first_caution * (not self.fitted_at)
        return bool((horizon_errors(self.twin, new, settings.horizon) <= kept).all())
