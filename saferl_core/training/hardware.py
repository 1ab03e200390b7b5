"""The hardware that the params choose."""

from saferl_core.config.params import Params
from saferl_core.nn.hardware import Hardware


def hardware_of(params: Params) -> Hardware:
    return Hardware(params.device, params.bfloat16)
