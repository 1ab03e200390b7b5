"""safety-gymnasium 1.0.0 on a current Python, numpy, gymnasium and mujoco, its files untouched."""

import importlib
import importlib.util
import sys
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import yaml

from saferl_core.common.errors import SaferlError

REQUIREMENT = "safety-gymnasium==1.0.0"
# Its pins cannot be resolved on Python 3.11, so it cannot be a declared dependency.
INSTALL_ARGUMENTS = ("-m", "pip", "install", "--no-deps", REQUIREMENT)
_PACKAGE = "safety_gymnasium"


def installed() -> bool:
    return _PACKAGE in sys.modules or importlib.util.find_spec(_PACKAGE) is not None


def require_installed(purpose: str, alternative: str = "") -> None:
    if not installed():
        command = " ".join((sys.executable, *INSTALL_ARGUMENTS))
        raise SaferlError(f"{purpose} needs safety-gymnasium. Run `{command}`{alternative}.")


def module(name: str) -> ModuleType:
    """Import `safety_gymnasium.<name>`."""
    _prepare()
    return importlib.import_module(f"{_PACKAGE}.{name}")


def plain_sky() -> AbstractContextManager[object]:
    """Loading the real sky is most of a reset. Outside this scope the simulator is unchanged."""
    quick_yaml = SimpleNamespace(load=lambda *_, **__: _plain_assets(), FullLoader=None)
    return patch.object(module("world"), "yaml", quick_yaml)


@cache
def _plain_assets() -> dict[str, Any]:
    folder = Path(module("world").BASE_DIR)
    assets: dict[str, Any] = yaml.safe_load((folder / "configs/assets.yaml").read_text("utf-8"))
    small = {"@width": 8, "@height": 8}
    assets["textures"]["skybox"] = {"@type": "skybox", "@builtin": "flat", **small}
    return assets


class _Colour(np.ndarray):
    """Dataclasses refuse unhashable defaults, and the assets use arrays as theirs."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class _Reading(np.ndarray):
    """A one-element array that converts to a number, as numpy's once did."""

    def __float__(self) -> float:
        return float(self.item())


@cache
def _prepare() -> None:
    require_installed("This task")
    spec = importlib.util.find_spec(_PACKAGE)
    assert spec is not None
    # Its __init__ imports parts of gymnasium that are gone, so that file is never run.
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    assets = importlib.util.find_spec(f"{_PACKAGE}.assets")
    assert assets is not None
    sys.modules[assets.name] = importlib.util.module_from_spec(assets)
    colours = importlib.import_module(f"{_PACKAGE}.assets.color").COLOR
    colours.update({name: value.view(_Colour) for name, value in colours.items()})

    agent = importlib.import_module(f"{_PACKAGE}.bases.base_agent").BaseAgent
    read = agent.get_sensor
    agent._init_jnt_sensors = _list_sensors
    agent.get_sensor = lambda self, name: (
        read(self, name).view(_Reading)
        if name in self.sensor_info.hinge_pos_names
        else read(self, name)
    )


def _list_sensors(agent: Any) -> None:
    """File each of a robot's sensors under its kind."""
    import mujoco  # not at the top: the fast backend never loads it

    info, model, kinds = agent.sensor_info, agent.engine.model, mujoco.mjtSensor
    lists = {
        int(kinds.mjSENS_JOINTPOS): info.hinge_pos_names,
        int(kinds.mjSENS_JOINTVEL): info.hinge_vel_names,
        int(kinds.mjSENS_BALLQUAT): info.ballquat_names,
        int(kinds.mjSENS_BALLANGVEL): info.ballangvel_names,
    }
    for sensor in map(model.sensor, range(model.nsensor)):
        info.sensor_dim[sensor.name] = sensor.dim.item()
        if sensor.type.item() in lists:
            lists[sensor.type.item()].append(sensor.name)
        elif sensor.name == "agent_pos":
            info.freejoint_pos_name = sensor.name
        elif sensor.name == "agent_qvel":
            info.freejoint_qvel_name = sensor.name
