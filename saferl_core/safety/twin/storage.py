"""A twin on disk. It lies beside the shield, which needs nothing of it to act."""

from pathlib import Path

from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.storage import load_module, save_module
from saferl_core.safety.twin.plant import PlantTwin, plant_spec
from saferl_core.safety.twin.rover import RoverTwin, rover_spec
from saferl_core.safety.twin.twin import Twin, TwinSpec

FILE = "twin.safetensors"


def from_spec(spec: TwinSpec) -> Twin:
    return RoverTwin(spec) if spec.task.obstacles else PlantTwin(spec)


def new_twin(task: Task, first: Transitions, members: int) -> Twin:
    return from_spec((rover_spec if task.obstacles else plant_spec)(task, first, members))


def save_twin(twin: Twin, folder: Path) -> None:
    save_module(twin, twin.spec, folder / FILE)


def load_twin(folder: Path) -> Twin:
    return load_module(folder / FILE, lambda spec: from_spec(TwinSpec.model_validate(spec)))
