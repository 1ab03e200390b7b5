"""Risk measures: from a staircase of quantiles to one number."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Level = float | Tensor


def normal_cdf(x: Tensor) -> Tensor:
    return 0.5 * (1 + torch.erf(x / math.sqrt(2)))


def _normal_quantile(p: Tensor) -> Tensor:
    """Tukey's lambda approximation, refined by Newton's method: ONNX has no inverse erf."""
    p = p.clamp(1e-5, 1 - 1e-5)
    x = 4.91 * (p**0.14 - (1 - p) ** 0.14)
    for _ in range(2):
        x = x - (normal_cdf(x) - p) * math.sqrt(2 * math.pi) * torch.exp(x.square() / 2)
    return x


# Each maps the mass counted from the chosen tail to the weight that this mass receives.
_DISTORTIONS: dict[str, Callable[[Tensor, Level], Tensor]] = {
    "neutral": lambda mass, _: mass,
    "cvar": lambda mass, level: (mass / level).clamp(max=1),
    "wang": lambda mass, level: normal_cdf(_normal_quantile(mass) + level),
    "cpw": lambda mass, level: mass**level / (mass**level + (1 - mass) ** level) ** (1 / level),
}


def measure(quantiles: Tensor, edges: Tensor, name: str, level: Level, tail: str) -> Tensor:
    """Reduce `quantiles` [..., K], which hold between `edges` [..., K + 1], leaning to `tail`."""
    if name == "deviation":
        masses = edges[..., 1:] - edges[..., :-1]
        mean = (masses * quantiles).sum(-1)
        variance = (masses * (quantiles - mean.unsqueeze(-1)).square()).sum(-1)
        return mean + (1 if tail == "upper" else -1) * level * (variance + 1e-12).sqrt()
    mass = (edges if tail == "lower" else 1 - edges).clamp(0, 1)
    distorted = _DISTORTIONS[name](mass, level)
    weights = (distorted[..., 1:] - distorted[..., :-1]).abs()
    return (weights * quantiles).sum(-1) / weights.sum(-1)


def adaptive_cvar(quantiles: Tensor, edges: Tensor, risk: Tensor, threshold: float) -> Tensor:
    """Cautious in rows whose `risk` is over the threshold, and bold in the others."""
    cautious = ((1 - risk) / (1 - threshold)).clamp(0.3, 1).unsqueeze(-1)
    bold = (risk / threshold).clamp(0.3, 1).unsqueeze(-1)
    return torch.where(
        risk > threshold,
        measure(quantiles, edges, "cvar", cautious, "lower"),
        measure(quantiles, edges, "cvar", bold, "upper"),
    )
