"""The `runtime` section. It never changes a result, so no stage declares it."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from saferl_core.common.machine import cores
from saferl_core.common.settings import Settings, auto, key, none_if_real


class RuntimeSettings(Settings):
    workers: Annotated[int, Field(ge=0, le=256)] = auto(
        "processes that step MuJoCo or your environments; 0 for none",
        lambda _, most: most and min(cores(), most),
        cap=none_if_real,
    )
    checkpoint_seconds: PositiveFloat = key(60.0, "between two saves of a stage's whole state")
    max_violations: PositiveInt = key(
        1, "a machine stops at this many, lost steps included, until you acknowledge them"
    )
    tracking: bool = key(True, "log to MLflow")
