"""The kinds of twin, and which tasks each suits."""

from collections.abc import Callable
from typing import NamedTuple

from saferl_core.agent.safety import SafetyModel
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions, TransitionsWithPast
from saferl_core.safety.twin.backups import Backup, OwnersController, Rest
from saferl_core.safety.twin.findings import (
    Findings,
)
from saferl_core.safety.twin.lqr import Lqr
from saferl_core.safety.twin.parts import TwinSpec
from saferl_core.safety.twin.plant.audit import audit, why_it_acted
from saferl_core.safety.twin.plant.constraints import Limits
from saferl_core.safety.twin.plant.model import PlantModel
from saferl_core.safety.twin.plant.region import NearTheData
from saferl_core.safety.twin.plant.state import plant_spec
from saferl_core.safety.twin.rover import BelowTopSpeed, Clearances, RoverModel, rover_spec
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin


class Kind(NamedTuple):
    suits: Callable[[Task], bool]
    describe: Callable[[str, Task, Transitions, int], TwinSpec]  # from the first data
    build: Callable[[TwinSpec], Twin]
    audit: Callable[[Twin, TransitionsWithPast, Findings, bool], None] = lambda *_: None
    # Why the shield acted: for each margin, the share of interventions in which it was the
    # tightest.
    explain: Callable[[Twin, SafetyModel, TransitionsWithPast, TwinSettings], dict[str, float]] = (
        lambda *_: {}
    )


def _plant(spec: TwinSpec) -> Twin:
    model = PlantModel(spec)
    limits = Limits(model)
    backups: dict[str, Backup] = {
        "regulator": Lqr(model, limits),
        "controller": OwnersController(model),
        "rest": Rest(model),
    }
    return Twin(model, limits, NearTheData(model), backups)


def _rover(spec: TwinSpec) -> Twin:
    model = RoverModel(spec)
    return Twin(model, Clearances(model), BelowTopSpeed(model), {"braking": Backup()})


# The first that suits a task is taken.
KINDS = {
    "rover": Kind(lambda task: bool(task.obstacles), rover_spec, _rover),
    "plant": Kind(lambda task: True, plant_spec, _plant, audit, why_it_acted),
}


def kind_for(task: Task) -> str:
    return next(name for name, kind in KINDS.items() if kind.suits(task))


def kind_of(twin: Twin) -> Kind:
    return KINDS[twin.spec.kind]


def from_spec(spec: TwinSpec) -> Twin:
    return KINDS[spec.kind].build(spec)


def new_twin(task: Task, first: Transitions, members: int) -> Twin:
    name = kind_for(task)
    return from_spec(KINDS[name].describe(name, task, first, members))
