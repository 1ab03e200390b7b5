"""Settings of the whole process, for speed and for results that repeat."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def prepared(seed: int, cuda: bool = False) -> Iterator[None]:
    """Afterwards torch is as it was, for the sake of a script or notebook that goes on."""
    threads, flushed = torch.get_num_threads(), (torch.tensor(1e-39) * 1).item() == 0
    # Asking for a GPU's generator starts CUDA, which fails under an old driver.
    gpus = range(torch.cuda.device_count()) if cuda or torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus), torch.enable_grad():
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # more gain little at these sizes, and would change the rounding
        torch.set_flush_denormal(True)  # Adam's moments of dead units would slow every step
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_flush_denormal(flushed)
