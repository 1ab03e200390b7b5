"""Gradient steps, checked for divergence."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from saferl_core.common.errors import Diverged
from saferl_core.nn.soap import RotatedLayer

Diagnostics = dict[str, float]
_ADAM_BETAS = (0.9, 0.999)
_SOAP_BETAS = (0.9, 0.99)  # its squares must not outlast the bases that they were taken in
_STEPS_BETWEEN_READINGS = 50  # on a GPU, where reading a number waits for all queued work


class Descent:
    """Adam, SOAP or SGD with momentum, on one named part. SOAP's are a perceptron's parameters:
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
        self._moved = [layer.step for layer in self._layers] or self._parameters
        self.steps = [moved.new_zeros(()) for moved in self._moved]
        self.means = [torch.zeros_like(moved) for moved in self._moved]
        self.squares = [torch.zeros_like(moved) for moved in self._moved]
        self._taken = 0

    def minimise(self, loss: Tensor, pace: float = 1.0, **figures: Tensor) -> Diagnostics:
        """One step, at `pace` times the learning rate. Other parts in the graph get no gradient.

        Returns the loss and the means of `figures`, or on a GPU mostly nothing. A step that is not
        finite leaves such weights, so the next reading still finds it.
        """
        self._taken += 1
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        checked = loss
        if self._clip is not None:
            checked = loss + (norm := torch.nn.utils.get_total_norm(found).double())
            share = self._clip / norm.clamp(min=self._clip)
            found = tuple(gradient * share for gradient in found)
        diagnostics = {}
        if loss.is_cpu or self._taken % _STEPS_BETWEEN_READINGS == 0:
            if not math.isfinite(checked.item()):
                raise Diverged(self.name)
            diagnostics = {name: values.mean().item() for name, values in figures.items()}
            diagnostics[f"{self.name}_loss"] = loss.item()
        with torch.no_grad():
            gradients = self._rotated(found) if self._layers else [g.contiguous() for g in found]
            if self._layers and self._taken == 1:
                # In its own eigenbasis a gradient is diagonal, and Adam would scale the rounding
                # errors around that up to full steps. So the first one only sets the bases.
                return diagnostics
            self._step(gradients, pace * self._learning_rate)
            for layer in self._layers:
                layer.take_step()
        return diagnostics

    def _rotated(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        by_layer = zip(self._layers, _pairs(gradients), self.means, self.squares, strict=True)
        try:
            return [
                layer.rotate(*pair, mean, square, self._taken)
                for layer, pair, mean, square in by_layer
            ]
        except torch.linalg.LinAlgError as error:  # a covariance is not finite
            raise Diverged(self.name) from error

    def _step(self, gradients: list[Tensor], rate: float) -> None:
        shared: dict[str, Any] = {
            "lr": rate,
            "weight_decay": self._decay,
            "maximize": False,
            "fused": True,
        }
        if self._kind == "sgd":
            moving: list[Tensor | None] = list(self.means)
            sgd(
                self._moved,
                gradients,
                moving,
                momentum=0.9,
                dampening=0,
                nesterov=False,
                **shared,
            )
        else:
            shared |= {
                "beta1": self._betas[0],
                "beta2": self._betas[1],
                "decoupled_weight_decay": True,
                "eps": 1e-8,
                "amsgrad": False,
            }
            adam(self._moved, gradients, self.means, self.squares, [], self.steps, **shared)


def _pairs(tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(tensors[::2], tensors[1::2], strict=True)


def cosine_pace(progress: float, decay_share: float = 1.0) -> float:
    """1, falling along a cosine to 0.02 over the last `decay_share` of the run."""
    into_decay = max(0.0, 1 - (1 - progress) / decay_share) if decay_share else 0.0
    return 0.02 + 0.49 * (1 + math.cos(math.pi * into_decay))
