"""A twin on disk. It lies beside the shield, which needs nothing of it to act."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from saferl_core.common.task import Task
from saferl_core.nn.storage import load_module, save_module, stored_weights
from saferl_core.safety.twin.kinds import from_spec, kind_for
from saferl_core.safety.twin.parts import TwinSpec
from saferl_core.safety.twin.twin import Twin

FILE = "twin.safetensors"

# Where format 2's weights lie in format 3. Any other is the model's, under the same name.
_MOVED = {
    "seen": "seen",
    "pool": "pool",
    "base": "model.typical",
    "unit": "region.radius",
    "centre": "region.centre",
    "home": "region.home",
    "landmarks": "region.anchors",
    "spread": "region.length_scale",
    "nearness": "region.anchor_radius",
    "top_speed": "region.top_speed",
    "dynamics.centre": "model.dynamics.input_mean",
    "dynamics.spread": "model.dynamics.input_deviation",
    "dynamics.gain": "model.dynamics.network_weight",
    "dynamics.scale": "model.dynamics.output_deviation",
}
# Figures of a fit, which no step reads.
_DROPPED = ("dither", "dynamics.linear_error", "backups.regulator.growth")


def save_twin(twin: Twin, folder: Path) -> None:
    save_module(twin, twin.spec, folder / FILE)


def load_twin(folder: Path) -> Twin:
    return load_module(folder / FILE, _build, _migrate)


def _build(description: dict[str, Any]) -> Twin:
    kind = kind_for(Task.model_validate(description["task"]))  # format 2 does not store it
    return from_spec(TwinSpec.model_validate({"kind": kind} | description))


def _migrate(twin: Twin, version: int, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = stored_weights(twin)  # an earlier format has no products, and one backup
    if version > 2:
        stored = {_among_the_backups(name): value for name, value in stored.items()}
        return weights | {k: v for k, v in stored.items() if k not in _DROPPED}
    weights |= {_MOVED.get(k, f"model.{k}"): v for k, v in stored.items() if k not in _DROPPED}
    for name in ("seen", "pool"):  # they held no history
        missing = getattr(twin, name).shape[1] - weights[name].shape[1]
        weights[name] = torch.nn.functional.pad(weights[name], (0, missing))
    far = 4 * stored["unit"]
    weights["bounds"] = stored.get("centre", 0) + torch.stack([-far, far])
    return weights


def _among_the_backups(name: str) -> str:
    """Format 3 had one backup controller."""
    return f"backups.{name}" if name.startswith("regulator.") else name
