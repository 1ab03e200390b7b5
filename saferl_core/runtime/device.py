"""The param `device`."""

from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import AUTO


def device_of(asked: str) -> str:
    """`auto` is the CPU, as a GPU is slower on networks as small as the default ones."""
    return "cpu" if asked == AUTO else asked


def require_device(asked: object) -> None:
    if asked == "cuda":
        import torch  # which a stage with nothing to do never needs

        if not torch.cuda.is_available():
            raise SaferlError("device is cuda, but torch finds no GPU. Set device to cpu or auto.")
