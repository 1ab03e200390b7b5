"""One fit of twin and shield to the real steps, with the rehearsal of each."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.settings import KEPT_MARGIN
from saferl_core.agent.shields import ShieldSpec
from saferl_core.datasets.held_out import hold_out
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.descent import Diagnostics
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.twin import rehearsal
from saferl_core.safety.twin.crash_tests import (
    Crashes,
    Driver,
    careless,
    crashes_of,
    cure_for,
    most_borne,
    visited_states,
)
from saferl_core.safety.twin.critic import fit_critic
from saferl_core.safety.twin.kinds import kind_of
from saferl_core.safety.twin.recovery import fit_recovery
from saferl_core.safety.twin.rehearsal import Findings
from saferl_core.safety.twin.rollouts import random_history
from saferl_core.safety.twin.settings import GAIN_ERRORS, TwinSettings, in_words, shortest
from saferl_core.safety.twin.twin import Twin

_DOUBTFUL_REACH = 0.25  # of the usual way beyond the data, for a model that failed its test
_RETRIES = 4  # of a shield that fails its test
_RETRY_CAUTION = 0.15  # on the critic's logit for each of those: 0.036 more margin
_COMPARED_ROWS = 1000  # real ones, over which the members' disagreement is averaged


@dataclass
class Fit:
    """It changes `twin` and `safety` in place. `steps` hold their past."""

    twin: Twin
    safety: SafetyModel
    steps: Transitions
    critic: CriticSettings
    guard: ShieldSpec  # how the shield will be used
    first: bool

    def __post_init__(self) -> None:
        self._may_bear_less = self.critic.twin.gain_error is None  # whatever it comes to bear

    def fit_model(self, held_out: Transitions | None = None, widen: bool = True) -> Findings:
        """It is tested on episodes that it has not seen, which then join the fit. Without
        `held_out` ones, which `steps` must include, some are chosen."""
        twin, steps, settings = self.twin, self.steps, self.critic.twin
        if self.first:
            twin.calm_margin[:] = twin.model.tensor(self._calm_margin())
        with torch.random.fork_rng(devices=[]):
            errors, held_out_error = self._test_on(held_out)
        twin.fit_model(steps, settings.dynamics_updates)
        allowed = (twin.calm_margin / 2).clamp(min=KEPT_MARGIN + self._first_caution)
        doubts = list(rehearsal.model_doubts(twin, steps, errors, allowed, held_out_error))
        if widen:
            twin.fit_region(steps, 1.0)
        else:
            twin.settle_region(steps)
        found = {"doubts": doubts} | kind_of(twin).audit(twin, steps, doubts, self.first)
        if found["doubts"]:
            twin.fit_region(steps, _DOUBTFUL_REACH)
        if ranges := twin.region.ranges():
            found["trusted_ranges"] = {twin.model.outputs[at]: it for at, it in ranges.items()}
        twin.fit_backups(steps, settings)
        twin.widening[:] = (errors.minimum(allowed) - KEPT_MARGIN - self._first_caution).relu()
        self._normalise_features()
        names, outputs = twin.task.limit_names, twin.model.outputs
        members = twin.model.dynamics.by_each_member(twin.model.regressors(steps[-_COMPARED_ROWS:]))
        disagreement = members.std(0).mean(0) / twin.model.dynamics.output_deviation[0]
        return found | {
            "error": twin.errors(),
            "held_out_error": dict(zip(outputs, held_out_error.tolist(), strict=True)),
            "disagreement": dict(zip(outputs, disagreement.tolist(), strict=True)),
            "horizon_error": dict(zip(names, errors.tolist(), strict=True)),
            "allowed_error": dict(zip(names, allowed.tolist(), strict=True)),
        }

    def fit_recovery(self, findings: Findings) -> tuple[Findings, Diagnostics]:
        """Where no gain error is demanded, one that it cannot bear gives way to a smaller one."""
        twin, settings = self.twin, self.critic.twin
        diagnostics = fit_recovery(self.safety, *self._bench, self.first)
        if self._may_bear_less and not findings["doubts"]:
            self.bear(most_borne(self.safety.recover, *self._bench) or GAIN_ERRORS[-1])
            if self._gain_errors != settings.gain_errors(twin.codec.size):
                borne = in_words(self._gain_errors, twin.task)
                print(f"Recovery cannot bear larger gain errors, so it learns again for {borne}.")
                twin.fit_backups(self.steps, self.critic.twin)
                diagnostics = fit_recovery(self.safety, *self._bench, self.first)
        return findings | self._tolerance() | {
            "backup": list(twin.backups)[int(twin.chosen)]
        }, diagnostics

    def bear(self, errors: float | Sequence[float]) -> None:
        self.critic = self.critic.model_copy(update={"twin": self.critic.twin.bearing(errors)})

    @property
    def _gain_errors(self) -> list[float]:
        return self.critic.twin.gain_errors(self.twin.codec.size)

    def _tolerance(self) -> Findings:
        words = in_words(errors := self._gain_errors, self.twin.task)
        return {"gain_error": shortest(errors), "tolerance": words if any(errors) else None}

    def fit_critic(self, findings: Findings, updates: int) -> tuple[Findings, Diagnostics]:
        """One that fails the shield's test keeps more margin until it passes. Failing that, and if
        no gain error is demanded, it claims a smaller one."""
        caution = self.critic.twin.first_caution if self.first or findings["doubts"] else 0.0
        alone = crashes_of(self.safety.recover, *self._bench)

        def fitted(has_a_shield: bool) -> Diagnostics:
            visited = None
            if has_a_shield and self.twin.model.can_run_away:
                visited = visited_states(self.twin, self._agent(), self.critic.twin)
            return fit_critic(self.safety, self.twin, self.critic, updates, caution, visited)

        def can_be_cured() -> bool:
            return driven.are_too_many and not (findings["doubts"] or alone.are_too_many)

        diagnostics, driven = fitted(not self.first), self._careless_crashes()
        if self.first and can_be_cured():  # it now knows where a shield leads
            diagnostics, driven = fitted(True), self._careless_crashes()
        for _ in range(_RETRIES):
            if can_be_cured():
                self.safety.critic.add_to_logits(_RETRY_CAUTION)
                driven = self._careless_crashes()
        may_claim_less = can_be_cured() and self._may_bear_less
        if may_claim_less and (error := most_borne(self._careless(), *self._bench)):
            self.bear(error)
            findings, driven = findings | self._tolerance(), self._careless_crashes()
            print(f"The shield bears gain errors of {findings['tolerance']}, and no more.")
        doubts = findings["doubts"] or self._shield_doubts(alone, driven)
        shares = {"careless": driven.share, "recovery": alone.share}
        return findings | {"crashes": shares, "doubts": doubts, "trusted": not doubts}, diagnostics

    def test_on_logs(self, findings: Findings, held_out: Transitions) -> Findings:
        doubts = findings["doubts"] or list(rehearsal.alarm_doubts(self._agent(), held_out))
        return findings | {"doubts": doubts, "trusted": not doubts}

    def test_shield(self) -> Findings:
        """Of one whose recovery has passed."""
        return {"doubts": self._shield_doubts(Crashes(0.0), self._careless_crashes())}

    def _careless_crashes(self) -> Crashes:
        return crashes_of(self._careless(), *self._bench)

    def _careless(self) -> Driver:
        return careless(self.twin, self._agent())

    @property
    def _bench(self) -> tuple[Twin, Transitions, TwinSettings]:
        return self.twin, self.steps, self.critic.twin

    def _shield_doubts(self, alone: Crashes, driven: Crashes) -> list[str]:
        if alone.are_too_many:
            cure = cure_for(self.safety.recover, *self._bench)
            return [f"the recovery policy alone {alone.words}. {cure}"]
        if not driven.are_too_many:
            return []
        cure = "Raise critic.twin.imagined_rows and critic_updates, or lower shield.threshold"
        if error := most_borne(self._careless(), *self._bench):
            cure += f". It would also pass with critic.twin.gain_error {error}"
        return [f"a careless driver under the shield {driven.words}. {cure}"]

    def _agent(self) -> Agent:
        return Agent(self.twin.task, None, self.safety, self.guard).to(self.twin.pool.device)

    @property
    def _first_caution(self) -> float:
        return self.critic.twin.first_caution if self.first else 0.0

    def _calm_margin(self) -> np.ndarray:
        margins, episodes = margins_of(self.twin.task, self.steps), self.steps.episode
        safe = margins.min(1) > 0
        least = [margins[safe & (episodes == e)].min(0) for e in np.unique(episodes[safe])]
        return np.asarray(np.median(least, 0) / self.twin.spec.scales).clip(max=1)

    def _test_on(self, held_out: Transitions | None) -> tuple[Tensor, Tensor]:
        """The errors of a copy that has not seen them: over the horizon, and of one step."""
        steps, trial = self.twin.teachable(self.steps), copy.deepcopy(self.twin)
        if held_out is None or not len(held_out := self.twin.teachable(held_out)):
            learned, held_out = hold_out(steps)
        else:
            learned = steps[~np.isin(steps.keys(), held_out.keys())]
        trial.fit_model(learned, self.critic.twin.dynamics_updates)
        trial.fit_region(steps, 1.0)
        trial.fit_backups(steps, self.critic.twin)
        one_step = trial.model.misses(held_out).square().mean((0, 1)).sqrt()
        return rehearsal.horizon_errors(trial, held_out, self.critic.twin.horizon), one_step

    def _normalise_features(self) -> None:
        """By the real readings, with any history: any may come."""
        twin, inputs = self.twin, self.twin.model.tensor(self.steps.obs).clone()
        sent = random_history(twin, len(inputs)).unflatten(1, (twin.task.history, twin.codec.size))
        inputs[:, twin.task.layout.actions] = (
            twin.codec.centre + twin.codec.radius * sent
        ).flatten(1)
        self.safety.encoder.forget()
        self.safety.encoder.observe(inputs)
