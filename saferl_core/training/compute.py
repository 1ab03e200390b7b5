"""The hardware that the params choose."""

from saferl_core.config.params import Params
from saferl_core.nn.compute import Compute


def compute_of(params: Params) -> Compute:
    return Compute(params.device, params.bfloat16, params.runtime.compile)
