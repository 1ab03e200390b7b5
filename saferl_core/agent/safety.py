"""What pretraining learns: how risky an action is, and what to do instead."""

from torch import Tensor, nn

from saferl_core.common.task import Actions, Description
from saferl_core.nn.critics import CriticSpec, make_critic
from saferl_core.nn.encoders import Encoder, EncoderSpec
from saferl_core.nn.networks import NetworkSpec, Perceptron
from saferl_core.nn.policies import PolicyKind, make_policy


class SafetySpec(Description):
    encoder: EncoderSpec
    critic: CriticSpec
    recovery: PolicyKind | None
    has_value: bool
    recovery_network: NetworkSpec | None = None  # or else the critic's
    source: str = "crashes"


class SafetyModel(nn.Module):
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
        self.value = Perceptron(size, 1, network) if spec.has_value else None
        if self.value is not None:
            self.value.last.bias.data.copy_(self.critic.net.last.bias.data[:1, :1])

    def risk(self, obs: Tensor, action: Tensor) -> Tensor:
        """Of an encoded action, in a raw observation."""
        return self.critic.forward(self.encoder.forward(obs), action)

    def recover(self, obs: Tensor, exploration: float = 0.0) -> Tensor:
        assert self.recovery is not None
        return self.recovery.act(self.encoder.forward(obs), exploration)

    def least_risk(self, features: Tensor) -> Tensor:
        """V(s): about the lowest risk that the actions in the data reach."""
        assert self.value is not None
        return self.value.forward(features).view(-1).sigmoid()
