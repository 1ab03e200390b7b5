"""The sources of shields, by `critic.source`."""

from collections.abc import Callable

from saferl_core.safety.crashes.source import Crashes
from saferl_core.safety.source import ShieldSource, SourceConfig
from saferl_core.safety.twin.source import ImaginedCrashes

SOURCES: dict[str, Callable[[SourceConfig], ShieldSource]] = {
    "crashes": Crashes,
    "twin": ImaginedCrashes,
}
