"""Where the arithmetic runs, and in what precision."""

from dataclasses import dataclass

import torch

from saferl_core.runtime.device import device_of

_BFLOAT16_MIN_WIDTH = 256  # in narrower networks the products are too small a share to repay casts


def cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


@dataclass(frozen=True)
class Hardware:
    """The params `device` and `bfloat16`."""

    place: str
    precision: str

    @property
    def device(self) -> torch.device:
        return torch.device(device_of(self.place))

    def uses_bfloat16(self, width: int) -> bool:
        """By a rule and not by a timing, so that a machine always makes the same choice."""
        if self.precision != "auto":
            return self.precision == "always"
        on_gpu = self.device.type == "cuda"
        capable = torch.cuda.is_bf16_supported(False) if on_gpu else cpu_has_bfloat16()
        return capable and width >= _BFLOAT16_MIN_WIDTH
