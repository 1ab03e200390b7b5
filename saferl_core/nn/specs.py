"""From settings to the descriptions that networks are built from."""

from saferl_core.nn.critics import QuantileSpec
from saferl_core.nn.networks import NetworkSpec
from saferl_core.nn.settings import NetworkSettings, QuantileSettings


def network_spec(settings: NetworkSettings, noisy: bool = False) -> NetworkSpec:
    return NetworkSpec(
        width=settings.width, depth=settings.depth, activation=settings.activation, noisy=noisy
    )


def quantile_spec(settings: QuantileSettings) -> QuantileSpec:
    return QuantileSpec(
        count=settings.quantiles,
        fractions=settings.fractions,
        measure=settings.measure,
        level=settings.measure_level,
        tail=settings.tail,
    )
