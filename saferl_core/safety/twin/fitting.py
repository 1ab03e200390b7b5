"""One fit of twin and shield to the real steps, with the rehearsal of each."""

import copy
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
from saferl_core.safety.twin.effects import effect_doubts, learned_effects
from saferl_core.safety.twin.recovery import fit_recovery
from saferl_core.safety.twin.rehearsal import Findings
from saferl_core.safety.twin.rollouts import random_history
from saferl_core.safety.twin.settings import GAIN_ERRORS, TwinSettings
from saferl_core.safety.twin.twin import Twin
from saferl_core.safety.twin.windows import advise_window

_DOUBTFUL_REACH = 0.25  # of the usual way beyond the data, for a model that failed its test
_RETRIES = 2  # of a shield that fails its test
_RETRY_CAUTION = 0.04  # more margin for each of those
_COMPARED_ROWS = 1000  # real ones, over which slopes and the members' disagreement are averaged


@dataclass
class Fit:
    """It changes `twin` and `shield` in place. `steps` hold their past."""

    twin: Twin
    shield: SafetyModel
    steps: Transitions
    critic: CriticSettings
    guard: ShieldSpec  # how the shield will be used
    first: bool

    def __post_init__(self) -> None:
        self._may_bear_less = self.first and self.critic.twin.gain_error is None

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
        found: Findings = {"doubts": []}
        if self.first and twin.regulator is not None:
            found["suggested_window"], hidden = advise_window(twin, steps)
            if hidden:
                found["doubts"].append(
                    f"the observation hides part of the state, which moves {' and '.join(hidden)}, "
                    f"and earlier readings show it. Set env.window to {found['suggested_window']}"
                )
        doubts = rehearsal.model_doubts(twin, steps, errors, allowed, held_out_error)
        found["doubts"] = found["doubts"] or list(doubts)  # a hidden state explains any other
        if widen or found["doubts"]:
            twin.fit_region(steps, _DOUBTFUL_REACH if found["doubts"] else 1.0)
        else:
            twin.settle_region(steps)
        if twin.regulator is not None:
            found["trusted_ranges"] = twin.trusted_ranges()
            found["effects"] = effects = learned_effects(twin)
            found["doubts"] = found["doubts"] or list(effect_doubts(twin, steps, effects))
        self._fit_regulator(twin)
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
        diagnostics = fit_recovery(self.shield, twin, settings, self.first)
        error = settings.tolerance
        if self._may_bear_less and not findings["doubts"]:
            error = most_borne(self.shield.recover, *self._bench) or GAIN_ERRORS[-1]
        self.bear(error)
        if error < settings.tolerance:
            print(f"Recovery cannot bear larger gain errors, so it learns again for {error:.0%}.")
            self._fit_regulator(twin)
            diagnostics = fit_recovery(self.shield, twin, self.critic.twin, self.first)
        return findings | {"gain_error": error}, diagnostics

    def bear(self, gain_error: float) -> None:
        self.critic = self.critic.model_copy(update={"twin": self.critic.twin.bearing(gain_error)})

    def fit_critic(self, findings: Findings, updates: int) -> tuple[Findings, Diagnostics]:
        """A critic that fails the shield's test is fitted again, on where it went and with more
        margin. Failing that, and if no gain error is demanded, it claims a smaller one."""
        caution = self.critic.twin.first_caution if self.first or findings["doubts"] else 0.0
        alone = crashes_of(self.shield.recover, *self._bench)
        for retry in range(1 + _RETRIES):
            visited = None
            if self.twin.regulator is not None and (retry or not self.first):
                visited = visited_states(self.twin, self._agent(), self.critic.twin)
            extra = retry * _RETRY_CAUTION
            diagnostics = fit_critic(
                self.shield, self.twin, self.critic, updates, caution + extra, visited
            )
            driven = self._careless_crashes()
            if findings["doubts"] or alone.are_too_many or not driven.are_too_many:
                break
        else:
            if self._may_bear_less and (error := most_borne(self._careless(), *self._bench)):
                print(f"The shield bears gain errors of {error:.0%}, and no larger ones.")
                self.bear(error)
                findings, driven = findings | {"gain_error": error}, self._careless_crashes()
        doubts = findings["doubts"] or self._shield_doubts(alone, driven)
        shares = {"careless": driven.share, "recovery": alone.share}
        return findings | {"crashes": shares, "doubts": doubts, "trusted": not doubts}, diagnostics

    def test_on_logs(self, findings: Findings, held_out: Transitions) -> Findings:
        doubts = findings["doubts"] or list(rehearsal.alarm_doubts(self._agent(), held_out))
        return findings | {"doubts": doubts, "trusted": not doubts}

    def test_shield(self) -> Findings:
        """Of one whose recovery has passed."""
        return {"doubts": self._shield_doubts(Crashes(0.0, ""), self._careless_crashes())}

    def _careless_crashes(self) -> Crashes:
        return crashes_of(self._careless(), *self._bench)

    def _careless(self) -> Driver:
        return careless(self.twin, self._agent())

    @property
    def _bench(self) -> tuple[Twin, Transitions, TwinSettings]:
        return self.twin, self.steps, self.critic.twin

    def _shield_doubts(self, alone: Crashes, driven: Crashes) -> list[str]:
        if alone.are_too_many:
            cure = cure_for(self.shield.recover, *self._bench)
            return [f"the recovery policy alone {alone.words}. {cure}"]
        if not driven.are_too_many:
            return []
        cure = "Raise critic.twin.imagined_rows and critic_updates, or lower shield.threshold"
        if error := most_borne(self._careless(), *self._bench):
            cure += f". It would also pass with critic.twin.gain_error {error:g}"
        return [f"a careless driver under the shield {driven.words}. {cure}"]

    def _agent(self) -> Agent:
        return Agent(self.twin.task, None, self.shield, self.guard).to(self.twin.pool.device)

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
        self._fit_regulator(trial)
        one_step = trial.model.misses(held_out).square().mean((0, 1)).sqrt()
        return rehearsal.horizon_errors(trial, held_out, self.critic.twin.horizon), one_step

    def _normalise_features(self) -> None:
        """By the real readings, with any history: any may come."""
        twin, inputs = self.twin, self.twin.model.tensor(self.steps.obs).clone()
        sent = random_history(twin, len(inputs)).unflatten(1, (twin.task.history, twin.codec.size))
        inputs[:, twin.task.layout.actions] = (
            twin.codec.centre + twin.codec.radius * sent
        ).flatten(1)
        self.shield.encoder.forget()
        self.shield.encoder.observe(inputs)

    def _fit_regulator(self, twin: Twin) -> None:
        if twin.regulator is not None:
            steps, home = twin.teachable(self.steps), twin.region.get_buffer("home")
            rows = twin.model.regressors(steps[:: 1 + len(steps) // _COMPARED_ROWS])
            twin.regulator.fit(
                twin.model, twin.constraints, rows, twin.seen, home, self.critic.twin
            )
