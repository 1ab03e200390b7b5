"""safety-gymnasium 1.0.0 on a current Python, numpy, gymnasium and mujoco, its files untouched."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import numpy as np

from saferl_core.common.errors import SaferlError, warn

REQUIREMENT = "safety-gymnasium==1.0.0"
# Its pins cannot be resolved on Python 3.11, so it cannot be a declared dependency.
INSTALL_ARGUMENTS = ("-m", "pip", "install", "--no-deps", REQUIREMENT)
_PACKAGE = "safety_gymnasium"


def installed() -> bool:
    return _PACKAGE in sys.modules or PathFinder.find_spec(_PACKAGE) is not None


def require_installed(purpose: str, alternative: str = "") -> None:
    if not installed():
        command = " ".join((sys.executable, *INSTALL_ARGUMENTS))
        raise SaferlError(f"{purpose} needs safety-gymnasium. Run `{command}`{alternative}.")


def module(name: str) -> ModuleType:
    """Import `safety_gymnasium.<name>`."""
    if _PACKAGE not in sys.modules:
        require_installed("This task")
        spec = patched_spec()
        assert spec is not None and spec.loader is not None
        sys.modules[_PACKAGE] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    return importlib.import_module(f"{_PACKAGE}.{name}")


@contextmanager
def without_the_cheetahs_warning() -> Iterator[None]:
    """Its model has an attribute that MuJoCo deprecates, which no user can change. MuJoCo would
    say so for each environment."""
    import mujoco  # not at the top: the fast backend never loads it

    def pass_on_any_other(message: str) -> None:
        if "'settotalmass' is deprecated" not in message:
            warn(f"MuJoCo: {message}")

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(pass_on_any_other)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


class _Colour(np.ndarray):
    """Dataclasses refuse unhashable defaults, and the assets use arrays as theirs."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class _Reading(np.ndarray):
    """A one-element array that converts to a number, as numpy's once did."""

    def __float__(self) -> float:
        return float(self.item())


def patched_spec() -> ModuleSpec | None:
    """For the import system: the package, with a loader that mends it as it is imported."""
    spec = PathFinder.find_spec(_PACKAGE)
    if spec is not None and spec.origin is not None:
        spec.loader = _MendingLoader(_PACKAGE, spec.origin)
    return spec


class _MendingLoader(SourceFileLoader):
    def exec_module(self, package: ModuleType) -> None:
        from saferl_core.envs.safety_gym import registration  # it imports Gymnasium

        several = registration.make_several
        sys.modules[f"{_PACKAGE}.utils.registration"] = registration
        _stand_in(f"{_PACKAGE}.tasks.safe_multi_agent.safe_mujoco_multi", make_ma=several)
        vars(package)["vector"] = _stand_in(f"{_PACKAGE}.vector", make=several)
        _mend_the_robots()
        _import_its_wrappers()
        super().exec_module(package)
        vars(importlib.import_module(f"{_PACKAGE}.utils"))["registration"] = registration


def _stand_in(name: str, **members: Any) -> ModuleType:
    sys.modules[name] = made = ModuleType(name)
    vars(made).update(members)
    return made


def _import_its_wrappers() -> None:
    """They import Gymnasium's from modules that have since been merged."""
    from gymnasium import Wrapper, wrappers
    from gymnasium.wrappers.utils import RunningMeanStd

    former: dict[str, dict[str, Any]] = {
        "autoreset": {"AutoResetWrapper": Wrapper},
        "env_checker": {"PassiveEnvChecker": wrappers.PassiveEnvChecker},
        "time_limit": {"TimeLimit": wrappers.TimeLimit},
        "normalize": {
            "NormalizeObservation": wrappers.NormalizeObservation,
            "NormalizeReward": wrappers.NormalizeReward,
            "RunningMeanStd": RunningMeanStd,
        },
    }
    for name, members in former.items():
        _stand_in(f"gymnasium.wrappers.{name}", **members)
    try:
        importlib.import_module(f"{_PACKAGE}.wrappers")
    finally:
        for name in former:
            del sys.modules[f"gymnasium.wrappers.{name}"]


def _mend_the_robots() -> None:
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
