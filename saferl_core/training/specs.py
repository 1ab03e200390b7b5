"""From settings to the descriptions that networks are built from."""

from saferl_core.agent.critics import QuantileSpec
from saferl_core.agent.networks import NetworkSpec
from saferl_core.settings.schema import CriticSettings, NetworkSettings, SacSettings


def network_spec(settings: NetworkSettings, noisy: bool = False) -> NetworkSpec:
    return NetworkSpec(
        width=settings.width, depth=settings.depth, activation=settings.activation, noisy=noisy
    )


def quantile_spec(settings: CriticSettings | SacSettings) -> QuantileSpec:
    return QuantileSpec(
        count=settings.quantiles,
        fractions=settings.fractions,
        measure=settings.measure,
        level=settings.measure_level,
        tail=settings.tail,
    )
