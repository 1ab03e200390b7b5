"""From the `env` settings to a described task, and to parallel environments of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError
from saferl_core.common.secrets import masked_json
from saferl_core.common.settings import AUTO, NO_FILE
from saferl_core.common.step_counter import StepCounter
from saferl_core.common.task import LOGS_ID, Actions, Task
from saferl_core.common.user_code import search_in
from saferl_core.common.workspace import Workspace
from saferl_core.envs.backends import backend_of
from saferl_core.envs.gym.independence import with_independent_environments
from saferl_core.envs.hosted import HostedFamily
from saferl_core.envs.interface import Envs
from saferl_core.envs.limits import with_names_and_limits
from saferl_core.envs.logs.family import with_what_logs_say
from saferl_core.envs.point.family import PointFamily, what_fast_lacks
from saferl_core.envs.registry import FAMILIES, Family
from saferl_core.envs.safety_gym import compat
from saferl_core.envs.safety_gym.family import TASKS
from saferl_core.envs.settings import EnvSettings
from saferl_core.envs.violations import RuledEnvs
from saferl_core.hardware.machine import Machine
from saferl_core.hardware.stage_log import StageLog
from saferl_core.hardware.step_log import StepLog
from saferl_core.runtime.settings import RuntimeSettings


def _family(task_id: str, backend: str) -> Family:
    offers = {b.name: family for family in FAMILIES for b in family.backends(task_id)}
    preferred = next(iter(offers))
    if backend not in (AUTO, *offers):
        raise SaferlError(f"env.backend {backend} cannot run {task_id}. Use {preferred}.")
    return offers.get(backend, offers[preferred])


def describe(
    settings: EnvSettings,
    counter: StepCounter | None = None,
    logs: str = NO_FILE,
    workspace: Workspace | None = None,
) -> Task:
    """Settle backend, spaces, episode length, limits and violation rule.

    A user's simulator is probed for a few steps, which `counter` counts. `logs` are sample.files.
    """
    if settings.id == LOGS_ID:
        settings = with_what_logs_say(settings, logs)
    has_limits, rule = bool(settings.limits or settings.bounds), settings.violation
    if rule in ("bounds", "limits") and not has_limits:
        raise SaferlError(f"env.violation is {rule}, so list some in env.limits or env.bounds.")
    if rule == AUTO and has_limits:
        rule = "limits"
    ruled = settings.model_copy(update={"violation": rule})
    family = _family(settings.id, settings.backend)
    if settings.backend == AUTO and isinstance(family, PointFamily) and what_fast_lacks(ruled):
        family = _family(settings.id, "reference")
    if settings.real is not False:  # describing a machine opens it
        StepLog(workspace or Workspace.here(), settings).require_idle()
    if settings.kwargs and not any(it.takes_kwargs for it in family.backends(settings.id)):
        raise SaferlError(
            f"{settings.id} takes no env.kwargs. To change a task of safety-gymnasium, write a "
            "function that calls safety_gymnasium.make, and name it in env.id as module:function."
        )
    task = family.describe(ruled, counter := counter or StepCounter())
    for_hardware = settings.real == AUTO and (settings.period or settings.machine)
    if for_hardware and not task.real and backend_of(task).runs:
        raise SaferlError(f"{task.id} is a simulator. Set env.period and env.machine to null.")
    if settings.real is True and not task.real and backend_of(task).runs:
        raise SaferlError(f"{task.id} is a simulator on {task.backend}. Set env.real to auto.")
    real = task.real or settings.real is True
    if real and not has_limits:
        raise SaferlError(
            "env.real needs env.limits: what must not happen to the machine. If a task with "
            "stop() is only a simulator, set env.real to false."
        )
    chosen: dict[str, Any] = {"kwargs": masked_json(settings.kwargs), "real": real}
    if settings.max_episode_steps != AUTO:
        chosen |= {"max_episode_steps": settings.max_episode_steps, "length_is_a_guess": False}
    chosen["actions"] = _with_max_change(task.actions, settings)
    chosen["period"] = settings.period if real or task.id == LOGS_ID else None
    least = max(
        settings.window, int(real or task.id == LOGS_ID or bool(chosen["actions"].max_change))
    )
    chosen["history"] = least if settings.history == AUTO else settings.history
    chosen["raw_features"] = settings.features == "raw" and backend_of(task).scales_features
    chosen["window"] = settings.window
    chosen["episodes_go_on"] = not settings.violation_ends_episode
    if rule != AUTO:
        chosen["violation"] = rule
    task = with_names_and_limits(task.model_copy(update=chosen), settings)
    if task.info_keys and not backend_of(task).has_info:
        raise SaferlError(f"A limit watches `info`, and the {task.backend} backend has none.")
    if settings.simulator and task.real:
        _try_the_simulator(task, settings)
    if backend_of(task).is_the_users and not task.real:
        return with_independent_environments(task, lambda it: make_envs(it, settings, 1), counter)
    return task


def _with_max_change(actions: Actions, settings: EnvSettings) -> Actions:
    most, start = settings.max_action_change, settings.safe_action
    if most is not None and len(most) != actions.size:
        raise SaferlError(
            f"env.max_action_change must hold {actions.size} values, one for each action."
        )
    if not (most and any(most)):
        return actions
    if start in (AUTO, []) and actions.holds_zero:
        start = [0.0] * actions.size
    elif start in (AUTO, []) or not actions.contain(start):
        raise SaferlError(
            "Under env.max_action_change each episode starts from env.safe_action, and nobody can "
            f"guess that here. Set it to {actions.size} numbers, from {list(actions.low)} to "
            f"{list(actions.high)}."
        )
    stored = () if start == actions.middle else tuple(start)
    return actions.model_copy(update={"max_change": tuple(most), "start": stored})


def describe_the_simulator(machine: Task, settings: EnvSettings) -> tuple[Task, EnvSettings]:
    """`env.simulator`, under the machine's limits."""
    own = {"id": settings.simulator, "kwargs": settings.simulator_kwargs, "backend": AUTO}
    own |= {"real": False, "simulator": None, "machine": None, "period": None}
    own |= {"max_episode_steps": machine.max_episode_steps, "history": machine.history}
    settings = settings.model_copy(update=own | {"violation": AUTO, "step_seconds": None})
    try:
        simulator = describe(settings)
    except SaferlError as error:
        raise SaferlError(f"env.simulator cannot stand in for the machine. {error}") from error
    bounds = [[*task.actions.low, *task.actions.high] for task in (simulator, machine)]
    if simulator.obs_size != machine.obs_size or bounds[0] != bounds[1]:
        raise SaferlError(
            f"env.simulator has {simulator.obs_size} readings and the action bounds {bounds[0]}, "
            f"but the machine has {machine.obs_size} and {bounds[1]}. Give it the same."
        )
    return simulator, settings


def _try_the_simulator(machine: Task, settings: EnvSettings) -> None:
    """So that a fault in it shows before the first real step."""
    if (settings.simulator, settings.simulator_kwargs) == (settings.id, settings.kwargs):
        raise SaferlError(
            "env.simulator and env.simulator_kwargs name the machine itself, which would be driven "
            "into crashes. Name a simulator."
        )
    describe_the_simulator(machine, settings)


def describe_reference(task: Task, settings: EnvSettings) -> Task:
    """The task on the simulator that its backend is held to."""
    return describe(settings.model_copy(update={"backend": backend_of(task).reference}))


def needs_safety_gymnasium(settings: EnvSettings) -> bool:
    return settings.id in TASKS


def require_reference() -> None:
    compat.require_installed("evaluate", ", or set evaluate.reference_episodes to 0")


def make_envs(
    task: Task,
    settings: EnvSettings,
    count: int,
    workers: int = 0,
    info_keys: Sequence[str] = (),
    render: bool = False,
    counter: StepCounter | None = None,
) -> Envs:
    family, keys = family_of(task), list(dict.fromkeys([*info_keys, *task.info_keys]))
    search_in(Path(settings.source))
    if not (task.real and isinstance(family, HostedFamily)):
        return RuledEnvs(
            family.make(task, settings, count, workers, keys, render), settings, counter
        )
    if count > 1 or workers or render:
        raise SaferlError("With env.real there is one machine, with no workers and no video.")
    if not isinstance(counter, StageLog):  # a program of the user's drives it
        step_log = StepLog(workspace := Workspace.here(), settings, task)
        counter = StageLog(step_log, workspace, "program", "own", RuntimeSettings().max_violations)
    return Machine(task, settings, keys, counter)


def family_of(task: Task) -> Family:
    return _family(task.id, task.backend)
