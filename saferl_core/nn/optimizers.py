"""Gradient steps, checked for divergence."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from saferl_core.common import updates
from saferl_core.common.errors import Diverged
from saferl_core.nn.soap import RotatedLayer

Diagnostics = dict[str, float]
Factor = float | Tensor  # a tensor in a traced update, which would freeze a number
_ADAM_BETAS = (0.9, 0.999)
_SOAP_BETAS = (0.9, 0.99)  # its squares must not outlast the bases that they were taken in
_MOMENTUM = 0.9  # of SGD
_EPSILON = 1e-8  # of Adam
STEPS_BETWEEN_READINGS = 50  # on a GPU, where reading a number waits for all queued work


class Optimizer:
    """Adam, SOAP or SGD with momentum, on one named part. SOAP's parameters are those of an MLP:
    each layer's weight, and then its bias. It has no `decay`.

    It uses torch.optim's functions. Its classes take seconds to import the compiler, and their
    bookkeeping outweighs the arithmetic on networks this small.
    """

    resumable = ("steps", "means", "squares", "_layers", "_taken")

    def __init__(
        self,
        name: str,
        parameters: Iterable[Tensor],
        learning_rate: float,
        kind: str = "adam",
        betas: tuple[float, float] | None = None,
        decay: float = 0.0,
        clip: float | None = None,
    ) -> None:
        self.name, self._parameters = name, list(parameters)
        self._learning_rate, self._kind = learning_rate, kind
        self._decay, self._clip = decay, clip
        self._betas = betas or (_SOAP_BETAS if kind == "soap" else _ADAM_BETAS)
        self._layers: list[RotatedLayer] = []
        if kind == "soap":
            assert not decay
            self._layers = [RotatedLayer(*pair) for pair in _pairs(self._parameters)]
        moved = [layer.gradient for layer in self._layers] or self._parameters
        self.steps = [tensor.new_zeros(()) for tensor in moved]
        self.means = [torch.zeros_like(tensor) for tensor in moved]
        self.squares = [torch.zeros_like(tensor) for tensor in moved]
        self._taken = 0
        self._figures: Diagnostics = {}

    def minimise(self, loss: Tensor, lr_factor: Factor = 1.0, **figures: Tensor) -> Diagnostics:
        """One step, at `lr_factor` times the learning rate. Other parts get no gradient.

        Returns the loss and the means of `figures`. Within a trainer's update, the trainer does.
        """
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        figures[f"{self.name}_loss"] = loss
        if self._clip is not None:
            figures["gradient_norm"] = norm = torch.nn.utils.get_total_norm(gradients).double()
            share = self._clip / norm.clamp(min=self._clip)
            gradients = tuple(gradient * share for gradient in gradients)
        # A step that is not finite leaves such weights, so a later reading still finds it.
        if loss.is_cpu or updates.is_in_an_update() or self._is_due_to_be_read():
            updates.read(self._check, figures)
        with torch.no_grad():
            rate = lr_factor * self._learning_rate
            if self._layers:
                self._step_in_the_eigenbases(gradients, rate)
            else:
                self._step(self._parameters, [it.contiguous() for it in gradients], rate)
        updates.afterwards(self._count_the_step)
        return self.take_figures()

    def take_figures(self) -> Diagnostics:
        figures, self._figures = self._figures, {}
        return figures

    def _is_due_to_be_read(self) -> bool:
        return (self._taken + 1) % STEPS_BETWEEN_READINGS == 0

    def _check(self, figures: Diagnostics) -> None:
        if not math.isfinite(figures[f"{self.name}_loss"] + figures.pop("gradient_norm", 0.0)):
            raise Diverged(self.name)
        self._figures = figures

    @torch.no_grad()
    def _count_the_step(self) -> None:
        self._taken += 1
        try:
            for layer, mean, square in zip(self._layers, self.means, self.squares, strict=False):
                layer.learn_the_bases(mean, square, self._taken)
        except torch.linalg.LinAlgError as error:  # a covariance is not finite
            raise Diverged(self.name) from error

    def _step_in_the_eigenbases(self, gradients: Sequence[Tensor], rate: Factor) -> None:
        by_layer = zip(self._layers, _pairs(gradients), strict=True)
        rotated = [layer.rotate(*pair) for layer, pair in by_layer]
        changes = [torch.zeros_like(gradient) for gradient in rotated]
        self._step(changes, rotated, rate)
        for layer, change in zip(self._layers, changes, strict=True):
            layer.move_by(change)

    def _step(self, moved: list[Tensor], gradients: list[Tensor], rate: Factor) -> None:
        if updates.is_tracing():
            self._step_by_tensor_operations(moved, gradients, rate)
            return
        shared: dict[str, Any] = {
            "lr": rate,
            "weight_decay": self._decay,
            "maximize": False,
            "fused": True,
        }
        if self._kind == "sgd":
            shared |= {"momentum": _MOMENTUM, "dampening": 0, "nesterov": False}
            sgd(moved, gradients, list(self.means), **shared)
        else:
            shared |= {"beta1": self._betas[0], "beta2": self._betas[1], "eps": _EPSILON}
            shared |= {"decoupled_weight_decay": True, "amsgrad": False}
            adam(moved, gradients, self.means, self.squares, [], self.steps, **shared)

    def _step_by_tensor_operations(
        self, moved: list[Tensor], gradients: list[Tensor], rate: Factor
    ) -> None:
        """The compiler cannot look into torch's fused kernels, and fuses these by itself."""
        assert not self._decay
        beta1, beta2 = self._betas
        for step in self.steps:
            step.add_(1)
        size = rate / (1 - beta1 ** self.steps[0])
        scale = (1 - beta2 ** self.steps[0]).rsqrt()
        for tensor, gradient, mean, square in zip(
            moved, gradients, self.means, self.squares, strict=True
        ):
            if self._kind == "sgd":
                tensor.sub_(rate * mean.mul_(_MOMENTUM).add_(gradient))
            else:
                mean.lerp_(gradient, 1 - beta1)
                square.lerp_(gradient.square(), 1 - beta2)
                tensor.sub_(size * mean / (scale * square.sqrt() + _EPSILON))


def _pairs(tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(tensors[::2], tensors[1::2], strict=True)


def cosine_decay(progress: float, decay_share: float = 1.0) -> float:
    """1, falling along a cosine to 0.02 over the last `decay_share` of the run."""
    into_decay = max(0.0, 1 - (1 - progress) / decay_share) if decay_share else 0.0
    return 0.02 + 0.49 * (1 + math.cos(math.pi * into_decay))
