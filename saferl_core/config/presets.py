"""`preset`: keys that are set together."""

from typing import Any

from saferl_core.common.settings import AUTO
from saferl_core.config.params import Params
from saferl_core.config.profiles import PRESETS
from saferl_core.navigation.arenas import ARENAS


def keys_of_the_preset(params: Params) -> dict[str, Any]:
    """Those that the user has left at `auto`."""
    preset = PRESETS.get(params.preset or "", {})
    keys = dict(preset.get("keys", {}))
    if params.method not in preset.get("shaped", [params.method]):
        keys["env.features"] = "raw"
    if params.preset == "benchmark" and params.env.id in ARENAS:  # its score comes from MuJoCo
        keys["env.backend"] = "reference"
    written = params.flat()
    return {key: value for key, value in keys.items() if written[key] == AUTO}
