"""One fit of twin and shield to the real steps, with the validation of each."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from saferl_core.agent.agent import Agent, TaskPolicy
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.settings import KEPT_MARGIN
from saferl_core.agent.shields import ShieldSpec
from saferl_core.datasets.held_out import hold_out
from saferl_core.datasets.margins import margins_of
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.nn.optimizers import Diagnostics
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.twin import validation
from saferl_core.safety.twin.agent_trials import try_the_agent
from saferl_core.safety.twin.crash_tests import (
    Crashes,
    Driver,
    crashes_of,
    cure_for,
    most_borne,
    random_policy,
    visited_states,
)
from saferl_core.safety.twin.critic import fit_critic
from saferl_core.safety.twin.findings import (
    Check,
    CrashRates,
    FailedCheck,
    Findings,
)
from saferl_core.safety.twin.kinds import kind_of
from saferl_core.safety.twin.recovery import fit_recovery
from saferl_core.safety.twin.rollouts import random_history
from saferl_core.safety.twin.settings import GAIN_ERRORS, TwinSettings, in_words, shortest
from saferl_core.safety.twin.simulated import SimulatorModel, beside
from saferl_core.safety.twin.twin import Twin

_UNTRUSTED_REACH = 0.25  # of the usual way beyond the data, for a model that failed its test
_RETRIES = 4  # of a shield that fails its test
_RETRY_CAUTION = 0.15  # on the critic's logit for each of those: 0.036 more margin
_RARE_CRASHES = 0.002  # of an agent's imagined episodes, beyond which its shield is mended
_OVERRULED = 0.5  # of the controller's calm steps, beyond which a shield would use the machine up
_SIMULATOR_CAUTION = 0.25  # margin, for each share of a change that the simulator misses
_COMPARED_ROWS = 1000  # real ones, over which the members' disagreement is averaged


@dataclass
class Fit:
    """It changes `twin` and `safety` in place."""

    twin: Twin
    safety: SafetyModel
    steps: TransitionsWithPast
    critic: CriticSettings
    guard: ShieldSpec  # how the shield will be used
    first: bool
    simulated: TransitionsWithPast | None = None  # steps in the owner's simulator
    policy: TaskPolicy | None = None  # that will drive under the shield

    def __post_init__(self) -> None:
        self._may_bear_less = self.critic.twin.gain_error is None  # whatever it comes to bear
        self._known = self.steps  # and, once it is trusted, what the simulator adds

    def fit_model(
        self, held_out: TransitionsWithPast | None = None, widen: bool = True
    ) -> Findings:
        """It is tested on episodes that it has not seen, which then join the fit. Without
        `held_out` ones, which `steps` must include, some are chosen."""
        twin, steps, settings = self.twin, self.steps, self.critic.twin
        if self.first:
            twin.calm_margin[:] = twin.model.tensor(self._calm_margin())
        allowed = (twin.calm_margin / 2).clamp(min=KEPT_MARGIN + self._first_caution)
        findings = Findings()
        # Among the real steps, simulated ones would only hide an effect that the simulator lacks.
        simulator = self._trusted_simulator(findings) if widen else None
        errors, held_out_error = self._test_on(held_out, simulator)
        if simulator and not (errors <= allowed).all():
            findings.distrust_of_the_simulator = "with it, the twin misses the held-out real steps"
            simulator = None
            errors, held_out_error = self._test_on(held_out, None)
        self._known = known = _with_the_simulators(steps, simulator)
        twin.fit_model(known, settings.dynamics_updates)
        findings.failed_checks = list(
            validation.check_model(twin, steps, errors, allowed, held_out_error)
        )
        if simulator and self.first:  # so that its home is where the machine has been
            twin.fit_region(steps, 1.0)
        if widen:
            twin.fit_region(known, 1.0)
        else:
            twin.settle_region(steps)
        kind_of(twin).audit(twin, steps, findings, self.first)
        if not findings.trusted:
            twin.fit_region(steps, _UNTRUSTED_REACH)
        twin.fit_backups(steps, settings)
        twin.widening[:] = (errors.minimum(allowed) - KEPT_MARGIN - self._first_caution).relu()
        if findings.simulator_error:
            simulated_share = 1 - len(steps) / len(known)
            twin.widening += _SIMULATOR_CAUTION * findings.simulator_error * simulated_share
        self._normalise_features()

        limits, outputs = twin.task.limit_names, twin.model.outputs
        if ranges := twin.region.ranges():
            findings.trusted_ranges = {outputs[index]: span for index, span in ranges.items()}
        for entry in twin.task.exogenous:
            seen = [float(steps.next_obs[:, entry].min()), float(steps.next_obs[:, entry].max())]
            findings.exogenous_ranges |= {twin.task.entry_names[entry]: seen}
        findings.error = twin.errors()
        findings.held_out_error = _by_name(outputs, held_out_error)
        findings.disagreement = _by_name(outputs, self._disagreement())
        findings.horizon_error = _by_name(limits, errors)
        findings.allowed_error = _by_name(limits, allowed)
        return findings

    def fit_recovery(self, findings: Findings) -> Diagnostics:
        """Where no gain error is demanded, one that it cannot bear gives way to a smaller one."""
        twin, settings = self.twin, self.critic.twin
        diagnostics = fit_recovery(self.safety, *self._bench, self.first)
        if self._may_bear_less and findings.trusted:
            self.bear(most_borne(self.safety.recover, *self._bench) or GAIN_ERRORS[-1])
            if self._gain_errors != settings.gain_errors(twin.codec.size):
                borne = in_words(self._gain_errors, twin.task)
                print(f"Recovery cannot bear larger gain errors, so it learns again for {borne}.")
                twin.fit_backups(self.steps, self.critic.twin)
                diagnostics = fit_recovery(self.safety, *self._bench, self.first)
        self._note_the_tolerance(findings)
        findings.backup = list(twin.backups)[int(twin.chosen)]
        return diagnostics

    def bear(self, errors: float | Sequence[float]) -> None:
        self.critic = self.critic.model_copy(update={"twin": self.critic.twin.bearing(errors)})

    @property
    def _gain_errors(self) -> list[float]:
        return self.critic.twin.gain_errors(self.twin.codec.size)

    def _note_the_tolerance(self, findings: Findings) -> None:
        errors = self._gain_errors
        findings.gain_error = shortest(errors)
        findings.tolerance = in_words(errors, self.twin.task) if any(errors) else None

    def fit_critic(
        self, findings: Findings, updates: int, is_unproven: bool = False
    ) -> Diagnostics:
        """One that fails the shield's test keeps more margin until it passes. Failing that, and if
        no gain error is demanded, it claims a smaller one."""
        settings = self.critic.twin
        is_unproven = is_unproven or self.first or not findings.trusted  # by steps under a shield
        caution = settings.first_caution if is_unproven else 0.0
        of_recovery = crashes_of(self.safety.recover, *self._bench)
        # No critic makes up for a wrong model, or for a recovery policy that crashes by itself.
        is_curable = findings.trusted and not of_recovery.are_too_many

        diagnostics = self._train_critic(updates, caution, has_a_shield=not self.first)
        of_the_shield = self._random_policy_crashes()
        if self.first and is_curable and of_the_shield.are_too_many:
            # It now knows where a shield leads.
            diagnostics = self._train_critic(updates, caution, has_a_shield=True)
            of_the_shield = self._random_policy_crashes()
        if is_curable:
            of_the_shield = self._add_caution(of_the_shield)
        if is_curable and of_the_shield.are_too_many and self._may_bear_less:
            of_the_shield = self._claim_less(findings, of_the_shield)

        findings.crashes = CrashRates(careless=of_the_shield.share, recovery=of_recovery.share)
        if findings.trusted:
            findings.failed_checks = self._check_shield(of_recovery, of_the_shield)
        if findings.trusted and self.policy:
            self._guard_the_agent(findings)
        return diagnostics

    def agent_crashes(self) -> Crashes:
        return try_the_agent(self.twin, self._agent(), self.steps, self.critic.twin).crashes

    @torch.no_grad()
    def test_on_the_controller(self, findings: Findings) -> None:
        """The first episode is the controller's own, with no dither."""
        calm = self.twin.teachable(self.steps[self.steps.episode == self.steps.episode.min()])
        guarded = self._agent()
        proposed = guarded.codec.encode(guarded.tensor(calm.proposed))
        share = guarded.guard(guarded.tensor(calm.obs), proposed)[2].float().mean().item()
        if findings.trusted and share > _OVERRULED:
            message = (
                f"the shield would overrule {share:.0%} of the calm steps that it learned from. "
                "Keep the controller further from the limits, or lower critic.twin.gain_error"
            )
            findings.failed_checks = [FailedCheck(Check.OVERRULES_THE_CONTROLLER, message)]

    def test_on_logs(self, findings: Findings, held_out: TransitionsWithPast) -> None:
        if findings.trusted:
            findings.failed_checks = list(validation.check_false_alarms(self._agent(), held_out))

    def test_shield(self) -> Findings:
        """Of one whose recovery has passed."""
        failed_checks = self._check_shield(Crashes(0.0), self._random_policy_crashes())
        return Findings(failed_checks=failed_checks)

    def _train_critic(self, updates: int, caution: float, has_a_shield: bool) -> Diagnostics:
        visited, guarded = [], self._agent()
        if has_a_shield and self.twin.model.can_run_away:
            visited.append(visited_states(self.twin, guarded, self.critic.twin))
        if has_a_shield and self.policy:
            visited.append(try_the_agent(self.twin, guarded, self.steps, self.critic.twin).visited)
        return fit_critic(self.safety, self.twin, self.critic, updates, caution, visited)

    def _guard_the_agent(self, findings: Findings) -> None:
        crashes = self.agent_crashes()
        for _ in range(2 * _RETRIES):
            if crashes.share <= _RARE_CRASHES:
                break
            self.safety.critic.add_to_logits(_RETRY_CAUTION)
            crashes = self.agent_crashes()
        findings.agent_crashes = crashes.share
        if crashes.are_too_many:
            message = (
                f"the agent under the shield {crashes.words}. Raise critic.twin.imagined_rows and "
                "critic_updates, or lower shield.threshold"
            )
            findings.failed_checks = [FailedCheck(Check.AGENT_CRASHES, message)]

    def _trusted_simulator(self, findings: Findings) -> SimulatorModel | None:
        if self.simulated is None:
            return None
        simulator = SimulatorModel(self.twin, self.simulated, self.critic.twin.dynamics_updates)
        _, findings.simulator_error, objection = simulator.corrected_by(self.steps)
        findings.distrust_of_the_simulator = objection
        return None if objection else simulator

    def _add_caution(self, crashes: Crashes) -> Crashes:
        for _ in range(_RETRIES):
            if not crashes.are_too_many:
                break
            self.safety.critic.add_to_logits(_RETRY_CAUTION)
            crashes = self._random_policy_crashes()
        return crashes

    def _claim_less(self, findings: Findings, crashes: Crashes) -> Crashes:
        gain_error = most_borne(self._random_policy(), *self._bench)
        if not gain_error:
            return crashes
        self.bear(gain_error)
        self._note_the_tolerance(findings)
        print(f"The shield bears gain errors of {findings.tolerance}, and no more.")
        return self._random_policy_crashes()

    def _disagreement(self) -> Tensor:
        """Among the ensemble's members, as a share of each output's standard deviation."""
        model = self.twin.model
        guesses = model.dynamics.by_each_member(model.regressors(self.steps[-_COMPARED_ROWS:]))
        return guesses.std(0).mean(0) / model.dynamics.output_std[0]

    def _random_policy_crashes(self) -> Crashes:
        return crashes_of(self._random_policy(), *self._bench)

    def _random_policy(self) -> Driver:
        return random_policy(self.twin, self._agent())

    @property
    def _bench(self) -> tuple[Twin, TransitionsWithPast, TwinSettings]:
        return self.twin, self.steps, self.critic.twin

    def _check_shield(self, of_recovery: Crashes, of_the_shield: Crashes) -> list[FailedCheck]:
        if of_recovery.are_too_many:
            cure = cure_for(self.safety.recover, *self._bench)
            message = f"the recovery policy alone {of_recovery.words}. {cure}"
            return [FailedCheck(Check.RECOVERY_CRASHES, message)]
        if not of_the_shield.are_too_many:
            return []
        cure = "Raise critic.twin.imagined_rows and critic_updates, or lower shield.threshold"
        if error := most_borne(self._random_policy(), *self._bench):
            cure += f". It would also pass with critic.twin.gain_error {error}"
        message = f"a random policy under the shield {of_the_shield.words}. {cure}"
        return [FailedCheck(Check.SHIELD_CRASHES, message)]

    def _agent(self) -> Agent:
        return Agent(self.twin.task, self.policy, self.safety, self.guard).to(self.twin.pool.device)

    @property
    def _first_caution(self) -> float:
        return self.critic.twin.first_caution if self.first else 0.0

    def _calm_margin(self) -> np.ndarray:
        margins, episodes = margins_of(self.twin.task, self.steps), self.steps.episode
        safe = margins.min(1) > 0
        least = [margins[safe & (episodes == e)].min(0) for e in np.unique(episodes[safe])]
        return np.asarray(np.median(least, 0) / self.twin.spec.scales).clip(max=1)

    @torch.random.fork_rng(devices=[])
    def _test_on(
        self, held_out: TransitionsWithPast | None, simulator: SimulatorModel | None
    ) -> tuple[Tensor, Tensor]:
        """The errors of a copy that has not seen them: over the horizon, and of one step."""
        steps, trial = self.twin.teachable(self.steps), copy.deepcopy(self.twin)
        if held_out is None or not len(held_out := self.twin.teachable(held_out)):
            learned, held_out = hold_out(steps)
        else:
            learned = steps[~np.isin(steps.keys(), held_out.keys())]
        trial.fit_model(_with_the_simulators(learned, simulator), self.critic.twin.dynamics_updates)
        trial.fit_region(steps, 1.0)
        trial.fit_backups(steps, self.critic.twin)
        one_step = trial.model.misses(held_out).square().mean((0, 1)).sqrt()
        return validation.horizon_errors(trial, held_out, self.critic.twin.horizon), one_step

    def _normalise_features(self) -> None:
        """By the real readings, with any history: any may come."""
        twin, inputs = self.twin, self.twin.model.tensor(self._known.obs).clone()
        sent = random_history(twin, len(inputs)).unflatten(1, (twin.task.history, twin.codec.size))
        inputs[:, twin.task.layout.actions] = (
            twin.codec.centre + twin.codec.radius * sent
        ).flatten(1)
        self.safety.encoder.forget()
        self.safety.encoder.observe(inputs)


def _with_the_simulators(
    real: TransitionsWithPast, simulator: SimulatorModel | None
) -> TransitionsWithPast:
    return beside(real, simulator.corrected_by(real).steps) if simulator else real


def _by_name(names: Sequence[str], values: Tensor) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))
