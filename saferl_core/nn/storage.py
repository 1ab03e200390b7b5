"""Models on disk: one safetensors file, with a JSON description in its metadata."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.files import FORMAT_VERSION, atomic, check_version
from saferl_core.common.task import Description

_KEY = "saferl"  # one key only: safetensors writes several in a random order
# Modules and weights whose name in a file is not the one in the code. A model's hash depends on it.
_STORED_NAMES = {
    "task_policy": "pilot",
    "linear_law": "regulator",
    "log_std": "log_deviation",
    "input_std": "input_deviation",
    "output_std": "output_deviation",
    "first_std": "first_deviation",
}
Model = TypeVar("Model", bound=nn.Module)


def _stored_name(name: str) -> str:
    return ".".join(_STORED_NAMES.get(part, part) for part in name.split("."))


def stored_weights(model: nn.Module) -> dict[str, Tensor]:
    """Its state dict, under the names that a file uses."""
    return {_stored_name(name): value for name, value in model.state_dict().items()}


def _checksum(description: Mapping[str, Any], weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(weights):
        digest.update(weights[name].numpy().tobytes())
    return digest.hexdigest()


def _contents(model: nn.Module, spec: Description) -> tuple[dict[str, Any], dict[str, Tensor]]:
    weights = {name: value.cpu().contiguous() for name, value in stored_weights(model).items()}
    return spec.model_dump(mode="json"), weights


def checksum_of(model: nn.Module, spec: Description) -> str:
    return _checksum(*_contents(model, spec))


def save_module(model: nn.Module, spec: Description, path: Path) -> None:
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise SaferlError(f"A weight for {path.name} is not finite. Lower the learning rate.")
    description, weights = _contents(model, spec)
    stamp = {"version": FORMAT_VERSION, "checksum": _checksum(description, weights)}
    with atomic(path) as partial:
        partial.write_bytes(save(weights, {_KEY: json.dumps(stamp | description)}))


def load_module(
    path: Path,
    build: Callable[[dict[str, Any]], Model],
    migrate: Callable[[Model, int, dict[str, Tensor]], dict[str, Tensor]] | None = None,
) -> Model:
    """`migrate` gives today's weights for those of a format version."""
    if not path.is_file():
        raise SaferlError(f"There is no model file {path}. Check the path, or run dvc repro.")
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        check_version(path, version := description.pop("version"))
        if version > 1 and description.pop("checksum") != _checksum(description, weights):
            raise ValueError("its checksum does not match")
        with torch.random.fork_rng(devices=[]):  # loading must not shift a seeded run
            model = build(description)
        if migrate:
            weights = migrate(model, version, weights)
        names = {_stored_name(name): name for name in model.state_dict()}
        model.load_state_dict({names[name]: value for name, value in weights.items()})
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise SaferlError(
            f"{path} is not a whole saferl model ({one_line(error, 120)}). "
            "Use a .safetensors file that a stage wrote."
        ) from error
    return model
