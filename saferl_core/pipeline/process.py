"""Settings of the whole process, for speed and for results that repeat."""

import ctypes
import platform

import torch

from saferl_core.common.errors import SaferlError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def require_device(device: object) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SaferlError("device is cuda, but torch finds no GPU. Set device to cpu or auto.")


def prepare_process(seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # more gain little at these sizes, and would change the rounding
    torch.set_flush_denormal(True)  # Adam's moments of dead units would slow every step
    if platform.libc_ver()[0] == "glibc":
        # By default it hands activations back to the kernel, and faults them in at each update.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
