"""Where the arithmetic runs, in what precision, and whether it is compiled.

Each follows by a rule from the params and the computer, and never from a timing or a cache. So a
seed gives the same bytes each time.
"""

from dataclasses import dataclass
from functools import cache

import torch

from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.settings import AUTO
from saferl_core.nn.compiling import has_a_compiler
from saferl_core.runtime.device import device_of

# In narrower networks the products are too small a share to repay the casts. A compiler fuses
# those.
_BFLOAT16_MIN_WIDTH = 256
_COMPILED_BFLOAT16_MIN_WIDTH = 128
_UPDATES_THAT_REPAY_COMPILING = 10_000  # each saves about a millisecond


def cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


@dataclass(frozen=True)
class Compute:
    """The params `device`, `bfloat16` and `runtime.compile`."""

    place: str
    precision: str
    compile: bool | str = False

    @property
    def device(self) -> torch.device:
        return torch.device(device_of(self.place))

    def compiles(self, updates: int) -> bool:
        if self.device.type != "cpu":  # capture there is untested, so it must be asked for
            return self.compile is True
        if self.compile != AUTO:
            if self.compile and not has_a_compiler():
                raise SaferlError("runtime.compile is true, but there is no g++. Set it to auto.")
            return bool(self.compile)
        return updates >= _UPDATES_THAT_REPAY_COMPILING and _can_compile()

    def uses_bfloat16(self, width: int, is_compiled: bool = False) -> bool:
        if self.precision != AUTO:
            return self.precision == "always"
        on_gpu = self.device.type == "cuda"
        capable = torch.cuda.is_bf16_supported(False) if on_gpu else cpu_has_bfloat16()
        least = _COMPILED_BFLOAT16_MIN_WIDTH if is_compiled else _BFLOAT16_MIN_WIDTH
        return capable and width >= least


@cache
def _can_compile() -> bool:
    if not has_a_compiler():
        warn("There is no C++ compiler, so updates run eagerly. With g++ they are faster.")
    return has_a_compiler()
