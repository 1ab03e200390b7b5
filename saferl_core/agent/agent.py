"""An agent: any of a task policy, a safety model and a shield, for one task."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.agent.plausible import plausible_range
from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.shields import SHIELDS, ShieldSpec
from saferl_core.common.errors import SaferlError
from saferl_core.common.layout import Layout
from saferl_core.common.task import Actions, Description, Task
from saferl_core.common.updates import is_tracing
from saferl_core.envs.contract import HUGE, checked_past, checked_rows
from saferl_core.maths.risk import normal_cdf
from saferl_core.nn.actions import ActionCodec, one_hot
from saferl_core.nn.encoders import Encoder, EncoderSpec
from saferl_core.nn.networks import NetworkSpec
from saferl_core.nn.policies import PolicyKind, make_policy

_HIGHEST_SOUND_RISK = 0.999999  # a risk of exactly 1 marks a faulty reading


class TaskPolicySpec(Description):
    encoder: EncoderSpec
    kind: PolicyKind
    network: NetworkSpec


class AgentSpec(Description):
    task: Task
    pilot: TaskPolicySpec | None = None  # the task policy, under its stored name
    safety: SafetySpec | None = None
    shield: ShieldSpec | None = None


class Prediction(NamedTuple):
    action: np.ndarray  # in the task's units, after the shield
    risk: np.ndarray  # of the proposed action; NaN without a safety critic
    intervened: np.ndarray


class TaskPolicy(nn.Module):
    """The task policy, with its own view of the observation."""

    def __init__(self, actions: Actions, spec: TaskPolicySpec) -> None:
        super().__init__()
        self.spec, self.encoder = spec, Encoder(spec.encoder)
        self.policy = make_policy(spec.kind, self.encoder.size, actions, spec.network)

    def act(self, obs: Tensor, exploration: float = 0.0) -> Tensor:
        return self.policy.act(self.encoder.forward(obs), exploration)

    @torch.no_grad()
    def renormalise(self, obs: Tensor) -> None:
        """Take these into the normalisation. The first layer changes so that it acts as before,
        and so goes on ignoring a feature that had never varied."""
        if (moments := self.encoder.moments) is not None:
            mean, first = moments.mean.clone(), self.policy.net.first
            raw = first.weight * moments.has_varied / moments.std
            self.encoder.observe(obs)
            first.bias.add_(raw @ (moments.mean - mean).float()[:, None])
            first.weight.copy_(raw * moments.std)

    def candidates(self, obs: Tensor, noise: Tensor) -> Tensor:
        return self.policy.action(
            self.policy.forward(self.encoder.forward(obs)).unsqueeze(1), noise
        )


class Agent(nn.Module):
    safe_action: Tensor  # in the task's units, for a faulty reading
    plausible: Tensor  # the lowest and the highest sound value of each input

    def __init__(
        self,
        task: Task,
        task_policy: TaskPolicy | None = None,
        safety: SafetyModel | None = None,
        shield: ShieldSpec | None = None,
    ) -> None:
        super().__init__()
        self.task, self.task_policy, self.safety = task, task_policy, safety
        self.codec = ActionCodec(task.actions)
        self.shield = SHIELDS[shield.type](shield, self.codec.size) if shield else None
        self.objections: dict[str, str] = {}  # to using it as an "agent", or as a "shield"
        self.carried_verdicts: dict[str, Any] = {}  # in its file, each under a model's hash
        self.acts_unfit = False  # in spite of those, or of a failed validation
        read = [part.spec.encoder.layout(task) for part in (task_policy, safety) if part]
        history = max([int(self.codec.limits_change), *(layout.history for layout in read)])
        window = max([0, *(layout.window for layout in read)])
        self.layout = Layout(task.obs_size, task.actions.size, history, window)
        resting = torch.tensor(task.actions.start or [0.0] * task.actions.size)
        self.register_buffer("safe_action", self.codec.executable(resting), False)
        self.register_buffer("plausible", HUGE * torch.tensor([[-1.0], [1.0]]), False)

    @classmethod
    def from_spec(cls, spec: AgentSpec) -> "Agent":
        task_policy = TaskPolicy(spec.task.actions, spec.pilot) if spec.pilot else None
        safety = SafetyModel(spec.task.actions, spec.safety) if spec.safety else None
        return cls(spec.task, task_policy, safety, spec.shield)

    @property
    def spec(self) -> AgentSpec:
        parts = {"pilot": self.task_policy, "safety": self.safety, "shield": self.shield}
        specs = {name: part.spec for name, part in parts.items() if part is not None}
        return AgentSpec.model_validate({"task": self.task, **specs})

    @property
    def failed_checks(self) -> tuple[str, ...]:
        """Why its shield failed its validation, if it did."""
        return self.safety.spec.doubts if self.safety and self.shield else ()

    @property
    def device(self) -> torch.device:
        return self.codec.low.device

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def with_task_policy(self, task_policy: TaskPolicy | None) -> "Agent":
        """The same safety model and shield around another policy."""
        shield = self.shield.spec if self.shield else None
        other = Agent(self.task, task_policy, self.safety, shield).to(self.device)
        other.acts_unfit, other.safe_action = self.acts_unfit, self.safe_action
        other.objections, other.carried_verdicts = self.objections, self.carried_verdicts
        if self.plausible.shape[1] == other.layout.size:
            other.plausible = self.plausible
        else:
            other.note_plausible_readings()
        return other

    def note_plausible_readings(self) -> None:
        """From the limits, and from the data that it has learned from so far."""
        encoders = [part.encoder for part in (self.task_policy, self.safety) if part]
        readings = plausible_range(self.task, encoders)
        history = np.tile([[-HUGE], [HUGE]], self.layout.history * self.layout.action_size)
        pieces = self.layout.pieces(readings, history, np.tile(readings, self.layout.window))
        self.plausible = self.tensor(np.hstack(pieces))

    def sound_inputs(self, obs: Tensor, *past: Tensor | None) -> tuple[Tensor, Tensor]:
        """What networks read, and which rows had a fault: an exported graph cannot raise."""
        inputs = torch.cat([obs, *(part.flatten(1) for part in past if part is not None)], 1)
        sound = (inputs > self.plausible[:1]) & (inputs < self.plausible[1:])
        return torch.where(sound, inputs, 0.0), ~sound.all(1)

    def checked_observations(self, obs: np.ndarray) -> Tensor:
        rows = checked_rows(obs, self.task, "observation")
        low, high = self.plausible[:, self.layout.obs].cpu().numpy()
        for row, entry in np.argwhere((rows <= low) | (rows >= high))[:1]:
            raise SaferlError(
                f"The model got {rows[row, entry]:g} as observation entry {entry} "
                f"({self.task.entry_names[entry]}), which is far beyond its limits and its data. "
                "Check that sensor, and its units."
            )
        return self.tensor(rows)

    def require_fit(self) -> None:
        if self.failed_checks and not self.acts_unfit:
            raise SaferlError(
                f"This shield failed its validation: {'; '.join(self.failed_checks)}. Train it "
                "again, or load it with unfit=True to try it where a crash does no harm."
            )
        if words := self.objections.get(role := "agent" if self.task_policy else "shield"):
            raise SaferlError(
                f"This {role} is {words} Load it with unfit=True to try it where a crash does no "
                "harm."
            )

    def guard(
        self,
        obs: Tensor,
        proposed: Tensor,
        exploring: bool = False,
        distrusted: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Shield encoded actions. Returns actions, the proposals' risk and who was overruled."""
        proposed = self._reachable(obs, self.codec.as_executed(proposed))
        if self.safety is None:
            risk = torch.full_like(obs[:, 0], torch.nan)
        else:
            risk = self.safety.risk(obs, proposed)
        if self.shield is None or self.safety is None:
            return proposed, risk, torch.zeros_like(risk, dtype=torch.bool)
        unsafe = ~(risk <= self.shield.threshold)  # so that a NaN counts as unsafe
        unsafe = unsafe if distrusted is None else unsafe | distrusted
        if torch.compiler.is_exporting() or is_tracing():  # a graph cannot pick rows
            other = self.shield.replacement(self.safety, obs, proposed, self, exploring)
            return torch.where(unsafe.unsqueeze(1), other, proposed), risk, unsafe
        action = proposed.clone()
        if unsafe.any():
            action[unsafe] = self.shield.replacement(
                self.safety, obs[unsafe], proposed[unsafe], self, exploring
            )
        return action, risk, unsafe

    def forward(
        self, obs: Tensor, history: Tensor | None = None, readings: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if self.task_policy is None:
            raise SaferlError("This model is a shield alone, with no task policy. Load an agent.")
        inputs, faulty = self.sound_inputs(obs, history, readings)
        encoded, risk, intervened = self.guard(inputs, self.task_policy.act(inputs))
        return self.deliver(inputs, self.codec.decode(encoded), risk, intervened, faulty)

    def deliver(
        self, inputs: Tensor, action: Tensor, risk: Tensor, intervened: Tensor, faulty: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What leaves the model. A reading that overflows in a network is a fault too."""
        faulty = faulty | ~(action.abs() < HUGE).all(1)
        if self.safety is not None:
            faulty = faulty | ~(risk <= 1)
            risk = risk.clamp(max=_HIGHEST_SOUND_RISK)
        if self.codec.limits_change:
            action = self.codec.within_reach(action, inputs[:, self.layout.last_action])
        action = torch.where(faulty.unsqueeze(1), self.safe_action, action)
        return self.codec.native(action), torch.where(faulty, 1.0, risk), intervened | faulty

    @torch.no_grad()
    def predict(
        self, obs: np.ndarray, history: np.ndarray | None = None, readings: np.ndarray | None = None
    ) -> Prediction:
        """Act on raw observations: one [size], or a batch [rows, size]."""
        self.require_fit()
        batch = self.checked_observations(obs)
        past = self.checked(history, readings, len(batch))
        results = [result.cpu().numpy() for result in self.forward(batch, *past)]
        return Prediction(*(result[0] if np.ndim(obs) == 1 else result for result in results))

    @property
    def known_range(self) -> np.ndarray:
        """[2, entries]: between which readings its shield has been validated."""
        bounds = np.tile([[-HUGE], [HUGE]], self.task.obs_size)
        for entry, low, high in self.safety.spec.known_ranges if self.safety else ():
            bounds[:, entry] = low, high
        return bounds

    def knows(self, obs: np.ndarray) -> np.ndarray:
        """For one observation or each of a batch, whether it lies within that range."""
        rows, (low, high) = checked_rows(obs, self.task, "observation"), self.known_range
        inside = ((rows >= low) & (rows <= high)).all(1)
        return np.asarray(inside[0] if np.ndim(obs) == 1 else inside)

    def checked(
        self, history: np.ndarray | None, readings: np.ndarray | None, rows: int
    ) -> tuple[Tensor, Tensor]:
        return (
            self.tensor(checked_past(history, self.task, "history", self.layout.history, rows)),
            self.tensor(checked_past(readings, self.task, "readings", self.layout.window, rows)),
        )

    def recover(self, obs: Tensor, exploration: float = 0.0) -> Tensor:
        assert self.safety is not None
        return self._reachable(obs, self.safety.recover(obs, exploration))

    def candidates(self, obs: Tensor, noise: Tensor) -> Tensor:
        """What a filter chooses from. Around a stranger's policy, that is all actions alike."""
        if self.task_policy is None and self.codec.choices:
            return one_hot(noise.argmax(-1, keepdim=True), self.codec.choices)
        if self.task_policy:
            drawn = self.task_policy.candidates(obs, noise)
        else:
            drawn = 2 * normal_cdf(noise) - 1
        return self._reachable(obs.unsqueeze(1), self.codec.as_executed(drawn))

    def _reachable(self, obs: Tensor, encoded: Tensor) -> Tensor:
        if not self.codec.limits_change:
            return encoded
        last = self.codec.encode(obs[..., self.layout.last_action])
        return self.codec.encoded_within_reach(encoded, last)
