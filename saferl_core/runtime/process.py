"""Settings of the whole process, for speed and for results that repeat."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def prepared(seed: int, cuda: bool = False) -> Iterator[None]:
    """Afterwards all is as it was, for the sake of a script or notebook that goes on."""
    threads, flushed = torch.get_num_threads(), (torch.tensor(1e-39) * 1).item() == 0
    # Asking for a GPU's generator starts CUDA, which fails under an old driver.
    gpus = range(torch.cuda.device_count()) if cuda or torch.cuda.is_initialized() else ()
    streams = random_streams()
    with torch.random.fork_rng(gpus), torch.enable_grad():
        torch.manual_seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002  # a user's class may draw from these two
        random.seed(seed)
        torch.set_num_threads(1)  # more gain little at these sizes, and would change the rounding
        torch.set_flush_denormal(True)  # Adam's moments of dead units would slow every step
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_flush_denormal(flushed)
            set_random_streams(streams)


def random_streams() -> dict[str, Any]:
    """The states of the global generators."""
    streams = {
        "torch": torch.get_rng_state(),
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "python": random.getstate(),
    }
    if torch.cuda.is_initialized():
        streams["cuda"] = torch.cuda.get_rng_state()
    return streams


def set_random_streams(streams: dict[str, Any]) -> None:
    torch.set_rng_state(streams["torch"])
    np.random.set_state(streams["numpy"])  # noqa: NPY002
    random.setstate(streams["python"])
    if "cuda" in streams and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(streams["cuda"])
