"""The one trainer. A learner states its networks and losses, and this runs their updates.

It owns the optimisers, the target networks, the precision, the checks for divergence and the
capture. An update is a plain function of tensors, which runs as it is or compiled.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import Plugin, users_classes
from saferl_core.common.updates import Update, within
from saferl_core.nn.batches import Batch
from saferl_core.nn.capture import CapturedUpdate
from saferl_core.nn.compute import Compute
from saferl_core.nn.networks import bfloat16_products
from saferl_core.nn.optimizers import STEPS_BETWEEN_READINGS, Diagnostics, Factor, Optimizer

Network = TypeVar("Network", bound=nn.Module)


@dataclass
class _AddedNetwork:
    resumable = ("network", "target")

    network: nn.Module
    loss: Callable[[Any], Tensor]
    optimizer: Optimizer
    target: nn.Module | None
    polyak: float


class Trainer:
    resumable = ("_optimizers", "_added", "_runs")

    def __init__(
        self,
        compute: Compute,
        width: int,
        updates: int,
        owners: Sequence[Plugin] = (),
        is_of_risk: bool = False,
    ) -> None:
        """`updates` are those of the whole run. `owners` are the classes whose code they run."""
        self.device, self._owners = compute.device, list(owners)
        self._optimizers: dict[str, Optimizer] = {}
        self._added: list[_AddedNetwork] = []
        self._captured: dict[Any, CapturedUpdate] = {}
        self._runs = 0
        self.varying: list[tuple[object, str]] = []  # numbers that an update reads as they change
        # A trace freezes Python, so a user's class must say that it can bear one.
        is_capturable = all(it.capturable or not users_classes(type(it)) for it in owners)
        self.compiles = is_capturable and compute.compiles(updates)
        # A shield acts on small differences of risk, so its critic keeps float32 where that is
        # cheap.
        self._bfloat16 = compute.uses_bfloat16(width, self.compiles and not is_of_risk)

    def optimizer(
        self,
        name: str,
        parameters: Iterable[Tensor],
        learning_rate: float,
        kind: str = "adam",
        **options: Any,
    ) -> Optimizer:
        if name in self._optimizers:
            raise SaferlError(f"The trainer has a network named {name} already. Use another name.")
        self._optimizers[name] = Optimizer(name, parameters, learning_rate, kind, **options)
        return self._optimizers[name]

    def add(
        self,
        name: str,
        network: Network,
        loss: Callable[[Any], Tensor],
        learning_rate: float = 1e-3,
        polyak: float = 0.0,
    ) -> Network:
        """A network of the user's. Each update takes a step of Adam on `loss(batch)`. With
        `polyak` it gets a target network, which follows it at that rate."""
        if self._runs:
            raise SaferlError(f"The network {name} was added while learning. Add it in __init__.")
        network = network.to(self.device)
        optimizer = self.optimizer(name, network.parameters(), learning_rate)
        target = target_of(network) if polyak else None
        self._added.append(_AddedNetwork(network, loss, optimizer, target, polyak))
        return network

    def target(self, network: Network) -> Network:
        for added in self._added:
            if added.network is network and added.target is not None:
                return added.target  # type: ignore[return-value]
        raise SaferlError("This network has no target. Give trainer.add a polyak above 0.")

    def train_added_networks(self, batch: Any, lr_factor: Factor = 1.0) -> None:
        for added in self._added:
            added.optimizer.minimise(added.loss(batch).mean(), lr_factor)
            if added.target is not None:
                follow(added.target, added.network, added.polyak)

    def run(self, update: Callable[..., Any], *inputs: Any) -> Diagnostics:
        """`inputs` are tensors, batches and floats, which may change from call to call. Each value
        of any other, such as a flag, gets a capture of its own."""
        self._runs += 1
        with bfloat16_products(self._bfloat16):
            if self.compiles:
                done, figures = self._run_captured(update, inputs)
            else:
                with within(Update()) as done:
                    update(*inputs)
                figures = None
        # Two in a row, as an actor's update follows a critic's.
        is_due = self._runs % STEPS_BETWEEN_READINGS >= STEPS_BETWEEN_READINGS - 2
        if self.device.type == "cpu" or is_due:
            _read(done, figures)
        for chore in done.chores:
            chore()
        diagnostics: Diagnostics = {}
        for optimizer in self._optimizers.values():
            diagnostics |= optimizer.take_figures()
        return diagnostics

    def _run_captured(
        self, update: Callable[..., Any], inputs: tuple[Any, ...]
    ) -> tuple[Update, Sequence[Tensor]]:
        varying = [float(getattr(owner, name)) for owner, name in self.varying]
        leaves = [leaf for given in (*inputs, *varying) for leaf in _leaves_of(given)]
        kinds = tuple(_kind_of(leaf) for leaf in leaves)
        if (update, kinds) not in self._captured:
            structure = pytree.tree_structure((inputs, varying))
            captured = CapturedUpdate(update, structure, self.varying, self._owners, self.device)
            self._captured[update, kinds] = captured
        return self._captured[update, kinds].run(leaves)


def target_of(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, network: nn.Module, polyak: float) -> None:
    for slow, weights in zip(target.parameters(), network.parameters(), strict=True):
        slow.lerp_(weights, polyak)


def _leaves_of(given: Any) -> Sequence[Any]:
    """As pytree would give them, which takes a tenth of a small update."""
    if isinstance(given, Batch):
        return given.flattened()[0]
    return given if isinstance(given, tuple) else [given]


def _kind_of(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.shape
    return float if isinstance(leaf, float) else leaf


def _read(update: Update, figures: Sequence[Tensor] | None) -> None:
    """`figures` are those of a captured update, whose own readings hold no numbers."""
    if figures:
        numbers = iter(figures[0].tolist())
    else:
        numbers = (float(mean) for _, means in update.readings for mean in means.values())
    for reader, means in update.readings:
        reader({name: next(numbers) for name in means})
