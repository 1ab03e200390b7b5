"""`saferl doctor`: each check returns what it found, or raises with the cure."""

import platform
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from packaging.requirements import Requirement

from saferl_core.common.errors import SaferlError
from saferl_core.common.secrets import without_passwords
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import dotted, parse, read_yaml
from saferl_core.config.resolve import resolve
from saferl_core.envs.safety_gym import compat
from saferl_core.envs.settings import EnvSettings
from saferl_core.hardware.step_log import StepLog
from saferl_core.jobs.dvc_checks import require_current_pipeline, require_no_cycle
from saferl_core.jobs.stages import PIPELINE
from saferl_core.project.estimate import estimate
from saferl_core.project.scaffold import LINKS
from saferl_core.project.task_check import check_task
from saferl_core.rollout.factory import describe, make_envs, needs_safety_gymnasium
from saferl_core.runtime.device import require_device
from saferl_core.tracking.store import Store
from saferl_core.training.class_checks import check_the_users_classes

_REFERENCE = EnvSettings(backend="reference")
_IN_PROJECT = Path("dvc.yaml").exists


def _versions() -> str:
    needs = [
        need for need in map(Requirement, metadata.requires("saferl") or ()) if not need.marker
    ]
    for need in needs:
        found = next((d.version for d in metadata.distributions(name=need.name)), None)
        if found is None or not need.specifier.contains(found, prereleases=True):
            raise SaferlError(f"{need.name} is {found or 'missing'}. Run: pip install '{need}'")
    shown = [f"{name} {metadata.version(name)}" for name in ("saferl", "torch", "dvc", "mlflow")]
    return ", ".join([f"Python {platform.python_version()}", *shown])


def _path() -> str:
    ours, found = Path(sys.executable).parent, shutil.which("python")
    if found is None or (
        sys.prefix != sys.base_prefix and Path(found).parent.resolve() != ours.resolve()
    ):
        raise SaferlError(f"DVC runs `python`, which is {found}. Run: source {ours / 'activate'}")
    return found


def _project() -> str:
    if not _IN_PROJECT():
        return "there is none here; saferl init DIR makes one"
    for name, target in LINKS.items():
        if Path(name).is_symlink() and Path(name).resolve() != target:
            raise SaferlError(f"{name} links to another installation. Run: saferl init .")
    content = read_yaml(Path("params.yaml"))
    written, present = parse(content), set(dotted(content))
    for stage in PIPELINE:
        if missing := set(stage.files) - present:
            raise SaferlError(
                f"DVC needs {min(missing)} in params.yaml. Run: saferl init . --upgrade"
            )
        require_current_pipeline(stage)
    require_no_cycle(written)
    params = resolve(written, describe(written.env, logs=written.sample.files))
    return f"{params.method} on {written.env.id}"


def _machine() -> str:
    params = parse(read_yaml(Path("params.yaml")) if _IN_PROJECT() else {})
    step_log, allowed = StepLog(Workspace.here(), params.env), params.runtime.max_violations
    step_log.require_idle()
    if (faults := step_log.outstanding().faults) >= allowed:
        raise SaferlError(
            f"{faults} violations or lost steps bar it. See saferl machine, and then add "
            "--acknowledge."
        )
    return (
        f"it is free, and stops after {allowed - faults} violations"
        if step_log.files()
        else "no step log"
    )


def _task() -> str:
    if not _IN_PROJECT():
        return "not checked outside a project"
    written = parse(read_yaml(Path("params.yaml")))
    return check_task(written.env, written.sample.files)


def _cost() -> str:
    if not _IN_PROJECT():
        return "not checked outside a project"
    written = parse(read_yaml(Path("params.yaml")))
    task = describe(written.env, logs=written.sample.files)
    check_the_users_classes(params := resolve(written, task), task)
    return str(estimate(params, task))


def _needs_safety_gymnasium() -> bool:
    return not _IN_PROJECT() or needs_safety_gymnasium(parse(read_yaml(Path("params.yaml"))).env)


def _safety_gymnasium() -> str:
    if not _needs_safety_gymnasium():
        return "this task does not need it"
    return f"{describe(_REFERENCE).id} loads ({compat.REQUIREMENT})"


def _rendering() -> str:
    if not _needs_safety_gymnasium():
        return "not checked, as the task draws its own frames"
    if _IN_PROJECT():
        written = parse(read_yaml(Path("params.yaml")))
        params = resolve(written, describe(written.env))  # a preset may turn the video off
        if not (params.evaluate.video_episodes or params.sample.frames):
            return "not checked, as evaluate.video_episodes is 0"
    compat.require_installed("This check")
    with make_envs(describe(_REFERENCE), _REFERENCE, 1, render=True) as envs:
        envs.reset(row := np.zeros(1, int), row)
        envs.render(row, 32)
    return "MuJoCo draws frames"


def _device() -> str:
    device = read_yaml(Path("params.yaml")).get("device") if _IN_PROJECT() else None
    require_device(device)
    return torch.cuda.get_device_name() if device == "cuda" else "CPU"


def _tracking() -> str:
    if not _IN_PROJECT():
        return "not checked outside a project"
    return without_passwords(Store(Workspace.here()).uri)


_CHECKS: dict[str, Callable[[], str]] = {
    "versions": _versions,
    "python": _path,
    "project": _project,
    "task": _task,
    "machine": _machine,
    "safety-gymnasium": _safety_gymnasium,
    "rendering": _rendering,
    "device": _device,
    "tracking": _tracking,
    "cost": _cost,
}


def examine() -> None:
    problems = 0
    for name, check in _CHECKS.items():
        try:
            print(f"ok       {name}: {check()}")
        except SaferlError as error:
            problems += 1
            print(f"PROBLEM  {name}: {error}")
    if problems:
        raise SaferlError(f"{problems} of {len(_CHECKS)} checks found a problem.")
