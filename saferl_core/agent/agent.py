"""An agent: any of a task policy, a safety model and a shield, for one task."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.agent.safety import SafetyModel, SafetySpec
from saferl_core.agent.shields import SHIELDS, ShieldSpec
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Actions, Description, Task
from saferl_core.envs.contract import HUGE, checked_history, checked_rows
from saferl_core.maths.risk import normal_cdf
from saferl_core.nn.actions import ActionCodec, one_hot
from saferl_core.nn.encoders import Encoder, EncoderSpec
from saferl_core.nn.networks import NetworkSpec
from saferl_core.nn.policies import PolicyKind, make_policy


class PilotSpec(Description):
    encoder: EncoderSpec
    kind: PolicyKind
    network: NetworkSpec


class AgentSpec(Description):
    task: Task
    pilot: PilotSpec | None = None
    safety: SafetySpec | None = None
    shield: ShieldSpec | None = None


class Prediction(NamedTuple):
    action: np.ndarray  # in the task's units, after the shield
    risk: np.ndarray  # of the proposed action; NaN without a safety critic
    intervened: np.ndarray


def sound_inputs(obs: Tensor, history: Tensor | None) -> tuple[Tensor, Tensor]:
    """What networks read, and which rows had a fault: an exported graph cannot raise."""
    inputs = obs if history is None else torch.cat([obs, history.flatten(1)], 1)
    sound = inputs.abs() < HUGE
    return torch.where(sound, inputs, 0.0), ~sound.all(1)


class Pilot(nn.Module):
    """The task policy, with its own view of the observation."""

    def __init__(self, actions: Actions, spec: PilotSpec) -> None:
        super().__init__()
        self.spec, self.encoder = spec, Encoder(spec.encoder)
        self.policy = make_policy(spec.kind, self.encoder.size, actions, spec.network)

    def act(self, obs: Tensor, exploration: float = 0.0) -> Tensor:
        return self.policy.act(self.encoder.forward(obs), exploration)

    def candidates(self, obs: Tensor, noise: Tensor) -> Tensor:
        return self.policy.action(
            self.policy.forward(self.encoder.forward(obs)).unsqueeze(1), noise
        )


class Agent(nn.Module):
    def __init__(
        self,
        task: Task,
        pilot: Pilot | None = None,
        safety: SafetyModel | None = None,
        shield: ShieldSpec | None = None,
    ) -> None:
        super().__init__()
        self.task, self.pilot, self.safety = task, pilot, safety
        self.codec = ActionCodec(task.actions)
        self.shield = SHIELDS[shield.type](shield, self.codec.size) if shield else None

    @classmethod
    def from_spec(cls, spec: AgentSpec) -> "Agent":
        pilot = Pilot(spec.task.actions, spec.pilot) if spec.pilot else None
        safety = SafetyModel(spec.task.actions, spec.safety) if spec.safety else None
        return cls(spec.task, pilot, safety, spec.shield)

    @property
    def spec(self) -> AgentSpec:
        parts = {"pilot": self.pilot, "safety": self.safety, "shield": self.shield}
        specs = {name: part.spec for name, part in parts.items() if part is not None}
        return AgentSpec.model_validate({"task": self.task, **specs})

    @property
    def history(self) -> int:
        """How many of the last executed actions its networks read, after the observation."""
        reach = max((p.spec.encoder.reach for p in (self.pilot, self.safety) if p), default=0)
        return max(0, reach - self.task.obs_size) // self.task.actions.size

    @property
    def device(self) -> torch.device:
        return self.codec.low.device

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def with_pilot(self, pilot: Pilot | None) -> "Agent":
        """The same safety model and shield around another policy."""
        shield = self.shield.spec if self.shield else None
        return Agent(self.task, pilot, self.safety, shield).to(self.device)

    def guard(
        self,
        obs: Tensor,
        proposed: Tensor,
        exploring: bool = False,
        distrusted: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Shield encoded actions. Returns actions, the proposals' risk and who was overruled."""
        proposed = self.codec.as_executed(proposed)
        if self.safety is None:
            risk = torch.full_like(obs[:, 0], torch.nan)
        else:
            risk = self.safety.risk(obs, proposed)
        if self.shield is None or self.safety is None:
            return proposed, risk, torch.zeros_like(risk, dtype=torch.bool)
        unsafe = ~(risk <= self.shield.threshold)  # so that a NaN counts as unsafe
        unsafe = unsafe if distrusted is None else unsafe | distrusted
        if torch.compiler.is_exporting():  # an exported graph cannot pick rows
            other = self.shield.replacement(self.safety, obs, proposed, self._candidates, False)
            return torch.where(unsafe.unsqueeze(1), other, proposed), risk, unsafe
        action = proposed.clone()
        if unsafe.any():
            action[unsafe] = self.shield.replacement(
                self.safety, obs[unsafe], proposed[unsafe], self._candidates, exploring
            )
        return action, risk, unsafe

    def forward(self, obs: Tensor, history: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        if self.pilot is None:
            raise SaferlError("This model is a shield alone, with no task policy. Load an agent.")
        obs, faulty = sound_inputs(obs, history)
        encoded, risk, intervened = self.guard(obs, self.pilot.act(obs), distrusted=faulty)
        risk, intervened = torch.where(faulty, 1.0, risk), intervened | faulty
        action = self.codec.decode(encoded.nan_to_num())
        return self.codec.native(action), risk, intervened

    @torch.no_grad()
    def predict(self, obs: np.ndarray, history: np.ndarray | None = None) -> Prediction:
        """Act on raw observations: one [size], or a batch [rows, size]."""
        batch = self.tensor(checked_rows(obs, self.task, "observation"))
        results = [r.cpu().numpy() for r in self.forward(batch, self.checked(history, len(batch)))]
        return Prediction(*(result[0] if np.ndim(obs) == 1 else result for result in results))

    def checked(self, history: np.ndarray | None, rows: int) -> Tensor:
        return self.tensor(checked_history(history, self.task, self.history, rows))

    def _candidates(self, obs: Tensor, noise: Tensor) -> Tensor:
        """What a filter chooses from. Around a stranger's policy, that is all actions alike."""
        if self.pilot is not None:
            return self.codec.as_executed(self.pilot.candidates(obs, noise))
        if self.codec.choices:
            return one_hot(noise.argmax(-1, keepdim=True), self.codec.choices)
        return self.codec.as_executed(2 * normal_cdf(noise) - 1)
