"""Fitting the twin to all real steps, and its shield anew, while the learner acts."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from saferl_core.agent.agent import TaskPolicy
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.settings import KEPT_MARGIN, RISK_AT_A_LIMIT
from saferl_core.agent.shields import ShieldSpec
from saferl_core.common.errors import warn
from saferl_core.common.task import Task
from saferl_core.datasets.parquet import read_transitions
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.runtime.background import Background, Snapshot
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.source import Online, SourceConfig
from saferl_core.safety.twin.findings import (
    FailedValidation,
    Findings,
)
from saferl_core.safety.twin.fitting import Fit
from saferl_core.safety.twin.kinds import from_spec, kind_of
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.simulated import SIMULATED, beside
from saferl_core.safety.twin.storage import load_twin, save_twin
from saferl_core.safety.twin.twin import Twin
from saferl_core.safety.twin.validation import horizon_errors

_SENT_ROWS = 60_000  # to a helper process: twice what a fit uses
_SENT_RUN = 100  # steps that are sent in one piece, so that paths can be followed through them
_SENT_START = 10  # steps of every episode, as the validation must start where episodes do
_FIRST_REFIT_WITH_A_SIMULATOR = 200  # steps: they need only confirm its twin, and not extend it
_CHECKED_SHARE = 0.2  # of a run, at its end, in which no new ground is opened

Snapshots = tuple[Snapshot[Twin], Snapshot[SafetyModel]]
Result = tuple[Snapshots, Findings, Diagnostics]


def announce(safety: SafetyModel, findings: Findings, task: Task) -> None:
    """To the user, and in the shield itself, which is saved and exported with its failed checks."""
    found: dict[str, Any] = {
        "doubts": findings.messages,
        "failed_checks": [str(check.code) for check in findings.failed_checks],
        "gain_error": findings.gain_error,
    }
    if ranges := findings.trusted_ranges | findings.exogenous_ranges:
        found["known_ranges"] = [(task.entry_names.index(name), *ranges[name]) for name in ranges]
    safety.spec = SafetySpec.model_validate(dict(safety.spec) | found)
    if not findings.trusted:
        warn(f"The twin is too poor to trust: {'; '.join(findings.messages)}.")


def _snapshots(twin: Twin, safety: SafetyModel) -> Snapshots:
    build = partial(SafetyModel, twin.task.actions)
    return Snapshot(twin, from_spec, twin.spec), Snapshot(safety, build, safety.spec)


def _refit(
    snapshots: Snapshots,
    critic: CriticSettings,
    device: torch.device,
    guard: ShieldSpec,
    steps: TransitionsWithPast,
    widen: bool,
    simulated: TransitionsWithPast | None,
    policy: Snapshot[TaskPolicy] | None,
) -> Result:
    """It may run in a helper process, to which a class that was given its keys cannot be sent."""
    twin, safety = snapshots[0].open().to(device), snapshots[1].open().to(device)
    fit = Fit(
        twin,
        safety,
        steps,
        critic,
        guard,
        False,
        simulated,
        policy.open().to(device) if policy else None,
    )
    fit.bear(safety.spec.gain_error)
    findings = fit.fit_model(widen=widen)
    diagnostics = fit.fit_recovery(findings)
    of_critic = fit.fit_critic(findings, critic.twin.critic_updates)
    errors = {f"twin_error_{name}": error for name, error in findings.error.items()}
    return _snapshots(twin, safety), findings, errors | diagnostics | of_critic


class Refits:
    """Copies are refitted, and take over only once they have been validated.

    With a lag that happens in the background. They then take over at a set step, however long it
    took, so the result does not depend on the number of cores.
    """

    resumable: tuple[str, ...] = ("twin", "findings", "begun_at", "fitted_at", "pending", "owed")

    def __init__(self, config: SourceConfig, run: Online) -> None:
        assert run.agent.safety is not None
        self._config, self._run, self._safety = config, run, run.agent.safety
        self._first = with_past(config.task, run.offline())
        self.twin = load_twin(run.pretrained).to(config.compute.device)
        self._simulated = None
        if (run.pretrained / SIMULATED).exists():
            self._simulated = with_past(config.task, read_transitions(run.pretrained / SIMULATED))
        # A rover's scenery is imagined, and its agent's goal is not.
        self._policy = run.agent.task_policy if self.twin.model.can_run_away else None
        spec = self._safety.spec
        self.findings = Findings.of_figures(
            {
                "failed_checks": spec.failed_checks,
                "doubts": spec.doubts,
                "gain_error": spec.gain_error,
            }
        )
        self.begun_at = self.fitted_at = 0
        self.owed = False  # a step has surprised the twin
        self.pending: TransitionsWithPast | None = None  # what the refit under way learns from
        self.on_a_new_shield: Callable[[], None] = lambda: None
        self._background: Background[Result] | None = None
        settings, usual = config.critic.twin, RISK_AT_A_LIMIT - KEPT_MARGIN
        self._guard = ShieldSpec(type="recovery", threshold=usual)
        if run.agent.shield is not None:
            self._guard = run.agent.shield.spec
        # New ground is a guess until a later refit has checked it, so the last opens none.
        self._settles_at = min(settings.settles_at, int((1 - _CHECKED_SHARE) * run.steps))
        if self._guard.threshold > usual + 1e-6:  # the first fit validated a more careful shield
            fit = Fit(self.twin, self._safety, self._first, config.critic, self._guard, True)
            fit.bear(spec.gain_error)
            tested = fit.test_shield()
            if not tested.trusted and settings.when_poor == "stop":
                raise FailedValidation("before the first shielded step", tested)

    @property
    def settings(self) -> TwinSettings:
        """With the gain error that the shield in charge bears."""
        return self._config.critic.twin.bearing(self.findings.gain_error)

    def catch_up(self, steps: int) -> Diagnostics:
        replay = self._run.replay
        due = self.owed or any(self.begun_at < step <= replay.added for step in self._schedule())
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

    @property
    def has_a_simulator(self) -> bool:
        return self._simulated is not None and not self.findings.distrust_of_the_simulator

    def try_the_agent(self, is_final: bool = False) -> None:
        """In the twin, before it drives. What it finds there mends the shield. A final agent may
        drive for long, so it is allowed no crash."""
        if not (self._policy and self.findings.trusted):
            return
        critic = self._config.critic
        fit = Fit(self.twin, self._safety, self.real_steps(), critic, self._guard, False)
        fit.policy = self._policy
        fit.bear(self.findings.gain_error)
        crashes = fit.agent_crashes()
        self.findings.agent_crashes = crashes.share
        if not (crashes.are_too_many or (is_final and crashes.share)):
            return
        print(f"In the twin the agent {crashes.words}, so its shield learns again.", flush=True)
        fit.fit_critic(self.findings, critic.twin.critic_updates, is_unproven=not self.fitted_at)
        if not self.findings.trusted and critic.twin.when_poor == "stop":
            raise FailedValidation(f"after {self._run.replay.added:,} online steps", self.findings)

    def go_on_from(self, folder: Path, figures: dict[str, Any]) -> None:
        """From a shorter run, whose steps the replay holds. A refit is then due, for new ground."""
        self.twin.load_state_dict(load_twin(folder).state_dict())
        self.findings, self.fitted_at = Findings.of_figures(figures), self._run.replay.added

    def known_steps(self, since: int | None = None) -> TransitionsWithPast:
        """The real ones, and those of a trusted simulator."""
        real = self.real_steps(since)
        if self._simulated is None or not self.has_a_simulator:
            return real
        return beside(real, self._simulated) if len(real) else self._simulated

    def save(self, folder: Path) -> dict[str, Any]:
        """Before the agent is saved, which then carries any failed checks."""
        announce(self._safety, self.findings, self.twin.task)
        save_twin(self.twin, folder)
        latest = self.real_steps(since=self.fitted_at)
        if reasons := kind_of(self.twin).explain(self.twin, self._safety, latest, self.settings):
            self.findings.overruled_for = reasons
        return {"twin": self.findings.figures()}

    def real_steps(self, since: int | None = None) -> TransitionsWithPast:
        replay = self._run.replay
        if since is not None:
            return replay.table[np.arange(since, replay.added)[-len(replay) :] % replay.capacity]
        first = copy.copy(self._first)
        first.episode = first.episode - first.episode.max() - 1  # the replay counts from 0 too
        return TransitionsWithPast.concatenate([first, replay.table[: len(replay)]])

    def _schedule(self) -> list[int]:
        planned = sorted(self._config.critic.twin.refits)
        if planned and self.has_a_simulator:
            planned[0] = min(planned[0], _FIRST_REFIT_WITH_A_SIMULATOR)
        last = self._settles_at or self._run.steps
        return [*(step for step in planned if step < last), self._settles_at]

    def _go_on(self, steps: TransitionsWithPast) -> Diagnostics:
        run, begun = self._run, self.begun_at
        widen = not 0 < self._settles_at <= begun
        if self._background is None:  # it has just begun, or the stage has been resumed
            copies = _snapshots(self.twin, self._safety)
            critic, device = self._config.critic, self._config.compute.device
            policy = None
            if self._policy:
                build = partial(TaskPolicy, self.twin.task.actions)
                policy = Snapshot(self._policy, build, self._policy.spec)
            work = partial(
                _refit, copies, critic, device, self._guard, steps, widen, self._simulated, policy
            )
            seed = np.random.SeedSequence([self._config.seed, begun]).generate_state(1).item()
            self._background = Background(work, seed, elsewhere=run.refit_lag > 0)
        if run.replay.added < begun + min(run.refit_lag, (run.steps - begun) // 2):
            return {}
        (twin, safety), findings, diagnostics = self._background.result()
        self.pending, self._background = None, None
        if not findings.trusted and self._still_right():
            self.findings.rejected_refits += 1
            warn(f"A refit is set aside, and the shield stays: {'; '.join(findings.messages)}.")
            return diagnostics
        if not findings.trusted and self._config.critic.twin.when_poor == "stop":
            raise FailedValidation(f"after {begun:,} online steps", findings)
        twin.fill(self.twin)
        safety.fill(self._safety)
        findings.rejected_refits = self.findings.rejected_refits
        distrust = self.findings.distrust_of_the_simulator
        if distrust and not widen:  # this refit did without the simulator, and has not judged it
            findings.distrust_of_the_simulator = distrust
        if findings.distrust_of_the_simulator and not distrust:
            warn(f"The run no longer trusts the simulator: {findings.distrust_of_the_simulator}.")
        self.findings, self.fitted_at = findings, run.replay.added
        self.on_a_new_shield()
        return diagnostics

    def _still_right(self) -> bool:
        """Whether the twin in charge passed its validation, and predicts the steps since then."""
        settings, new = self._config.critic.twin, self.real_steps(since=self.fitted_at)
        if not self.findings.trusted or new.violated.any() or not len(self.twin.teachable(new)):
            return False
        kept = KEPT_MARGIN + self.twin.widening + settings.first_caution * (not self.fitted_at)
        return bool((horizon_errors(self.twin, new, settings.horizon) <= kept).all())
