"""Where the arithmetic runs, and in what precision."""

import torch

from saferl_core.settings.schema import Params

_BFLOAT16_MIN_WIDTH = 256  # in narrower networks the products are too small a share to repay casts


def device_for(params: Params) -> torch.device:
    if params.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return torch.device(params.device)


def cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def uses_bfloat16(params: Params, width: int) -> bool:
    """By a rule and not by a timing, so that a machine always makes the same choice."""
    if params.bfloat16 != "auto":
        return params.bfloat16 == "always"
    on_gpu = device_for(params).type == "cuda"
    capable = torch.cuda.is_bf16_supported(False) if on_gpu else cpu_has_bfloat16()
    return capable and width >= _BFLOAT16_MIN_WIDTH
