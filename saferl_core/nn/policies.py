"""Policies over encoded actions. Each turns its network's output and some noise into an action."""

import math
from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from saferl_core.common.task import Actions
from saferl_core.maths.risk import normal_cdf
from saferl_core.nn.actions import one_hot
from saferl_core.nn.networks import MLP, NetworkSpec

PolicyKind = Literal["squashed", "gaussian", "deterministic"]
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_LOG_STD_RANGE = (-10.0, 2.0)


class Policy(nn.Module, ABC):
    outputs_per_axis = 1

    def __init__(self, features: int, size: int, network: NetworkSpec) -> None:
        super().__init__()
        self.size = size
        self.net = MLP(features, size * self.outputs_per_axis, network)

    def forward(self, features: Tensor, with_noise: bool = False) -> Tensor:
        return self.net.forward(features, with_noise=with_noise).squeeze(0)

    def act(self, features: Tensor, exploration: float = 0.0) -> Tensor:
        """At exploration 0 the deterministic action, and at 1 a draw from the policy."""
        output = self.forward(features, with_noise=exploration > 0)
        if exploration:
            return self.action(output, exploration * self._noise(output))
        return self.action(output, torch.zeros_like(output[:, : self.size]))

    def act_within(self, features: Tensor, std: float) -> Tensor:
        """A draw whose noise is the policy's own, but no more than this."""
        output = self.forward(features)
        noise = self._noise(output)
        deterministic = self.action(output, torch.zeros_like(noise))
        most = std * noise.abs()
        return deterministic + (self.action(output, noise) - deterministic).clamp(-most, most)

    @abstractmethod
    def action(self, output: Tensor, noise: Tensor) -> Tensor:
        """The action that standard normal `noise` stands for."""

    def differentiable(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """An action that a critic's gradient can pass through, and its log probability."""
        action = self.action(output, self._noise(output))
        return action, self.log_prob(output, action)

    @abstractmethod
    def log_prob(self, output: Tensor, action: Tensor) -> Tensor: ...

    def divergence(self, output: Tensor, other: Tensor) -> Tensor:
        """KL(this ‖ other) in each row, for two outputs of the network."""
        raise NotImplementedError

    def _noise(self, output: Tensor) -> Tensor:
        return torch.randn(len(output), self.size, device=output.device)


def _split(output: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = output.chunk(2, dim=-1)
    return mean, log_std.clamp(*_LOG_STD_RANGE)


def _squashed_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    # log(1 - tanh²) is 2 (log 2 - raw - softplus(-2 raw)), which stays finite where tanh saturates.
    terms = torch.sub(raw, functional.softplus(raw, beta=-2), alpha=2)
    terms = log_std.sub(terms, alpha=2).addcmul(noise, noise, value=0.5)
    return -(_LOG_ROOT_TAU + 2 * math.log(2)) * raw.shape[-1] - terms.sum(-1)


class SquashedGaussian(Policy):
    """SAC's: tanh of a Gaussian whose mean and standard deviation both depend on the state."""

    outputs_per_axis = 2

    def action(self, output: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = _split(output)
        return torch.addcmul(mean, log_std.exp(), noise).tanh()

    def differentiable(self, output: Tensor) -> tuple[Tensor, Tensor]:
        (mean, log_std), noise = _split(output), self._noise(output)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        return raw.tanh(), _squashed_density(raw, noise, log_std)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        (mean, log_std), raw = _split(output), action.clamp(-0.999999, 0.999999).atanh()
        return _squashed_density(raw, (raw - mean) / log_std.exp(), log_std)

    def divergence(self, output: Tensor, other: Tensor) -> Tensor:
        """That of the two Gaussians, which tanh does not change."""
        (mean, log_std), (other_mean, other_log) = _split(output), _split(other)
        squares = ((2 * log_std).exp() + (mean - other_mean).square()) / (2 * other_log).exp()
        return (other_log - log_std + (squares - 1) / 2).sum(-1)


class Gaussian(Policy):
    """A bounded mean and one learned standard deviation an axis. Unlike the squashed policy, it can
    clone actions that lie on the bounds."""

    def __init__(self, features: int, size: int, network: NetworkSpec) -> None:
        super().__init__(features, size, network)
        self.log_std = nn.Parameter(torch.full((size,), -0.7))

    def action(self, output: Tensor, noise: Tensor) -> Tensor:
        return (output.tanh() + self.log_std.exp() * noise).clamp(-1, 1)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        log_std = self.log_std.clamp(-5, 2)
        distance = (action - output.tanh()) / log_std.exp()
        return (-0.5 * distance.square() - log_std - _LOG_ROOT_TAU).sum(-1)


class Deterministic(Policy):
    """It explores with fixed noise, and has no entropy."""

    def action(self, output: Tensor, noise: Tensor) -> Tensor:
        return (output.tanh() + 0.2 * noise).clamp(-1, 1)

    def differentiable(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return output.tanh(), output.new_zeros(len(output))

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return -(action - output.tanh()).square().sum(-1)


class Categorical(Policy):
    def action(self, output: Tensor, noise: Tensor) -> Tensor:
        gumbel = -(-normal_cdf(noise).clamp(1e-7, 1 - 1e-7).log()).log()
        return one_hot((output + gumbel).argmax(-1, keepdim=True), self.size)

    def differentiable(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities, under which a critic takes the exact expectation."""
        log_probs = output.log_softmax(-1)
        probs = log_probs.exp()
        return probs, (probs * log_probs).sum(-1)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return (output.log_softmax(-1) * action).sum(-1)

    def divergence(self, output: Tensor, other: Tensor) -> Tensor:
        log_probs = output.log_softmax(-1)
        return (log_probs.exp() * (log_probs - other.log_softmax(-1))).sum(-1)


def make_policy(kind: PolicyKind, features: int, actions: Actions, network: NetworkSpec) -> Policy:
    if actions.choices:
        return Categorical(features, actions.choices, network)
    if kind == "squashed":
        return SquashedGaussian(features, actions.size, network)
    return (Gaussian if kind == "gaussian" else Deterministic)(features, actions.size, network)
