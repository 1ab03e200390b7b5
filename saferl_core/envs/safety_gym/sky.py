"""A plain sky for safety-gymnasium's scenes. The package must have been imported."""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import yaml

_WORLD = "safety_gymnasium.world"


def plain_sky() -> AbstractContextManager[object]:
    """Loading the real sky is most of a reset. Outside this scope the simulator is unchanged."""
    quick_yaml = SimpleNamespace(load=lambda *_, **__: _plain_assets(), FullLoader=None)
    return patch.object(import_module(_WORLD), "yaml", quick_yaml)


@cache
def _plain_assets() -> dict[str, Any]:
    folder = Path(import_module(_WORLD).BASE_DIR)
    assets: dict[str, Any] = yaml.safe_load((folder / "configs/assets.yaml").read_text("utf-8"))
    small = {"@width": 8, "@height": 8}
    assets["textures"]["skybox"] = {"@type": "skybox", "@builtin": "flat", **small}
    return assets
