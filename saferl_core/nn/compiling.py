"""From a traced update to a fast one: C++ on a CPU, and a CUDA graph on a GPU."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from saferl_core.nn.products import on_one_thread

if TYPE_CHECKING:  # importing the tracer takes a second, which an eager run is spared
    from saferl_core.nn.tracing import Trace

Compiled = Callable[[Sequence[Tensor]], Sequence[Tensor]]
_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # so that it draws what the eager update draws
    "compile_threads": 1,  # a pool of processes would take 1 GB
    "cpp_wrapper": True,  # one file for the compiler, and no Python between the kernels
    "cpp.vec_isa_ok": True,  # trying each instruction set takes ten seconds
    "size_asserts": False,
    "fx_graph_cache": False,  # it holds pickles; the cache of compiled C++ holds none
}
_WARM_UP_RUNS = 3  # before a CUDA graph is recorded, as torch's manual asks


def has_a_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def compiled(trace: "Trace", inputs: Sequence[Tensor]) -> Compiled:
    return _cuda_graph(trace, inputs) if inputs[0].is_cuda else _cpp(trace, inputs)


def _cpp(trace: "Trace", inputs: Sequence[Tensor]) -> Compiled:
    from torch import _inductor
    from torch._functorch import config as autograd_config

    # Its own default lies in /tmp, where another user could plant code.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saferl" / "compiled"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    with (
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
        autograd_config.patch(enable_autograd_cache=False),
    ):
        function = _inductor.compile(trace.graph, [*inputs, *trace.state], _OPTIONS)

    @torch.no_grad()
    def run(tensors: Sequence[Tensor]) -> Any:
        with on_one_thread():
            return function(*tensors, *trace.state)

    return run


@torch.no_grad()
def _cuda_graph(trace: "Trace", inputs: Sequence[Tensor]) -> Compiled:
    own_inputs = [tensor.clone() for tensor in inputs]
    spare_state, stream = [tensor.clone() for tensor in trace.state], torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.random.fork_rng(), torch.cuda.stream(stream):
        for _ in range(_WARM_UP_RUNS):
            trace.graph(*own_inputs, *spare_state)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = trace.graph(*own_inputs, *trace.state)

    def run(tensors: Sequence[Tensor]) -> Any:
        for own, tensor in zip(own_inputs, tensors, strict=True):
            own.copy_(tensor)
        graph.replay()
        return outputs

    return run
