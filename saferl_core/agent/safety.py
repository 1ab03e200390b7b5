"""What pretraining learns: how risky an action is, and what to do instead."""

import torch
from torch import Tensor, nn

from saferl_core.common.task import Actions, Description, optional
from saferl_core.nn.critics import CriticSpec, make_critic
from saferl_core.nn.encoders import Encoder, EncoderSpec
from saferl_core.nn.networks import MLP, NetworkSpec
from saferl_core.nn.policies import PolicyKind, make_policy


class SafetySpec(Description):
    encoder: EncoderSpec
    critic: CriticSpec
    recovery: PolicyKind | None
    has_value: bool
    recovery_network: NetworkSpec | None = None  # or else the critic's
    source: str = "crashes"
    regulated: bool = optional(False)  # a linear law lies under the recovery network
    doubts: tuple[str, ...] = optional(())  # why it failed its validation, if it did
    failed_checks: tuple[str, ...] = optional(())  # the code of each of those
    # Entries, each with the lowest and the highest value at which its twin is trusted.
    known_ranges: tuple[tuple[int, float, float], ...] = optional(())
    gain_error: float | tuple[float, ...] = optional(0.0)  # that its validation allowed for


class SafetyModel(nn.Module):
    linear_law: Tensor  # [features + 1, actions]; the last row is the bias

    def __init__(self, actions: Actions, spec: SafetySpec) -> None:
        super().__init__()
        self.spec, self.encoder = spec, Encoder(spec.encoder)
        size, network = self.encoder.size, spec.critic.network
        self.critic = make_critic(size, actions, spec.critic)
        self.recovery = (
            make_policy(spec.recovery, size, actions, spec.recovery_network or network)
            if spec.recovery
            else None
        )
        if spec.regulated:
            self.register_buffer("linear_law", torch.zeros(size + 1, actions.size))
        self.value = MLP(size, 1, network) if spec.has_value else None
        if self.value is not None:
            self.value.last.bias.data.copy_(self.critic.net.last.bias.data[:1, :1])

    def risk(self, obs: Tensor, action: Tensor) -> Tensor:
        """Of an encoded action, in a raw observation."""
        return self.critic.forward(self.encoder.forward(obs), action)

    def risks(self, obs: Tensor, actions: Tensor) -> Tensor:
        """[rows, K], of K actions in each row."""
        count, features = actions.shape[1], self.encoder.forward(obs)
        features = features.unsqueeze(1).expand(-1, count, -1).flatten(0, 1)
        return self.critic.forward(features, actions.flatten(0, 1)).reshape(-1, count)

    def recover(self, obs: Tensor, exploration: float = 0.0) -> Tensor:
        assert self.recovery is not None
        features = self.encoder.forward(obs)
        if not self.spec.regulated:
            return self.recovery.act(features, exploration)
        logits = self.recovery_logits(features)
        if exploration:
            return self.recovery.action(logits, exploration * torch.randn_like(logits))
        return logits.tanh()

    def recovery_logits(self, features: Tensor) -> Tensor:
        """Of a twin's recovery policy, whose action is their tanh."""
        assert self.recovery is not None
        logits = self.recovery.forward(features)
        if not self.spec.regulated:
            return logits
        return logits + torch.addmm(self.linear_law[-1], features, self.linear_law[:-1])

    def least_risk(self, features: Tensor) -> Tensor:
        """V(s): about the lowest risk that the actions in the data reach."""
        assert self.value is not None
        return self.value.forward(features).view(-1).sigmoid()
