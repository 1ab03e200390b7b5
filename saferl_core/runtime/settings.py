"""The `runtime` section. Only `compile` changes a result, by its rounding."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from saferl_core.common.host import cores
from saferl_core.common.settings import Settings, auto, key, none_if_real


class RuntimeSettings(Settings):
    workers: Annotated[int, Field(ge=0, le=256)] = auto(
        "processes that step MuJoCo or your environments; 0 for none",
        lambda _, most: most and min(cores(), most),
        cap=none_if_real,
    )
    compile: bool | Literal["auto"] = key(
        "auto", "compile the updates: true, false, or auto where the run is long enough"
    )
    checkpoint_seconds: PositiveFloat = key(60.0, "between two saves of a stage's whole state")
    max_violations: PositiveInt = key(
        1, "a machine stops at this many, lost steps included, until you acknowledge them"
    )
    tracking: bool = key(True, "log to MLflow")
