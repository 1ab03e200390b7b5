"""An update as one graph of tensor operations: its losses, gradients and optimisers' steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from saferl_core.common.updates import Update, within
from saferl_core.nn.products import FASTER_PRODUCTS

aten = torch.ops.aten


@dataclass
class Trace:
    """`graph(*inputs, *state)` changes the state in place, and returns what is to be read."""

    graph: GraphModule
    state: list[Tensor]  # weights, moments and whatever else the update did not get as an input
    update: Update

    def is_like(self, other: "Trace") -> bool:
        def places(trace: Trace) -> list[Any]:
            return [it.data_ptr() if it.dim() or not it.is_cpu else it.item() for it in trace.state]

        return self.graph.code == other.graph.code and places(self) == places(other)


def trace(function: Callable[..., None], inputs: Sequence[Tensor]) -> Trace:
    """It runs `function` on tensors that hold no numbers, so nothing changes. Reading one
    raises."""
    update, undo = Update(is_traced=True), _Undo()

    def with_figures(*tensors: Tensor) -> list[Tensor]:
        with within(update), undo:
            function(*tensors)
        return figures_of(update, inputs[0].device)

    tracer = make_fx(
        with_figures, FASTER_PRODUCTS, tracing_mode="fake", _allow_non_fake_inputs=True
    )
    graph, state = _lift_the_state(tracer(*inputs))
    undo.restore()
    if any(node.target is aten._local_scalar_dense.default for node in graph.graph.nodes):
        raise RuntimeError("it reads a number from a tensor")
    return Trace(graph, state, update)


class _Undo(TorchDispatchMode):
    """torch's tracer really carries out `tensor.add_(1)` on a tensor that is no input."""

    def __init__(self) -> None:
        super().__init__()
        self._before: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and isinstance(args[0], Tensor) and not is_fake(args[0]):
            with _disable_current_modes():
                self._before.append((args[0], args[0].detach().clone()))
        return func(*args, **(kwargs or {}))

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, value in reversed(self._before):
            tensor.copy_(value)


def figures_of(update: Update, device: torch.device) -> list[Tensor]:
    """All in one tensor, as each reading has its cost."""
    means = [mean for _, figures in update.readings for mean in figures.values()]
    tensors = [torch.as_tensor(mean, device=device).float() for mean in means]
    return [torch.stack(tensors)] if tensors else []


def _lift_the_state(module: GraphModule) -> tuple[GraphModule, list[Tensor]]:
    """The compiler would take the tensors that the update found by itself for constants."""
    graph = module.graph
    state: list[Tensor] = []
    first_operation = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first_operation):
        marker = graph.call_function(tuple)
    placeholders: dict[int, torch.fx.Node] = {}
    for node in [node for node in graph.nodes if node.op == "get_attr"]:
        tensor = getattr(module, node.target)
        if id(tensor) not in placeholders:
            with graph.inserting_before(marker):
                placeholders[id(tensor)] = graph.placeholder(f"state_{len(state)}")
            state.append(tensor.detach())
        node.replace_all_uses_with(placeholders[id(tensor)])
        graph.erase_node(node)
    graph.erase_node(marker)
    for node in graph.nodes:  # or the compiler would look for the new inputs' shapes there too
        node.meta.pop("val", None)
    graph.set_codegen(torch.fx.graph.CodeGen())
    return GraphModule(torch.nn.Module(), graph), state
