"""The sources of shields, by `critic.source`."""

from collections.abc import Callable

from saferl_core.safety.crashes.source import Crashes
from saferl_core.safety.source import Brief, ShieldSource
from saferl_core.safety.twin.source import ImaginedCrashes

SOURCES: dict[str, Callable[[Brief], ShieldSource]] = {"crashes": Crashes, "twin": ImaginedCrashes}
