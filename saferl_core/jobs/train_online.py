"""Train the task learner, under the method's penalty and shield."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.storage import read_agent, save_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.envs.backends import backend_of
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.calibration import calibrate
from saferl_core.evaluation.statistics import Figures
from saferl_core.hardware.machine import Machine
from saferl_core.jobs.context import Context, Skipped, Summary
from saferl_core.jobs.going_on import shorter_run
from saferl_core.jobs.outputs import offline_data
from saferl_core.rollout.factory import make_envs
from saferl_core.safety.twin.findings import (
    FailedValidation,
    Findings,
)
from saferl_core.training.in_simulator import SimulatorTraining
from saferl_core.training.on_machine import MachineTraining
from saferl_core.training.online import OnlineTraining


def run(stage: Context) -> Summary:
    params, task, settings = stage.params, stage.task, stage.params.online
    pretrained = stage.workspace.data / "pretrain_critic_recovery"
    safety = None
    if params.needs_critic:
        safety = read_agent(pretrained / "safety.safetensors", task).safety
    learns = settings.steps or (params.env.simulator and settings.warm_start == NO_FILE)
    if learns or settings.warm_start != NO_FILE or not backend_of(task).runs:
        _require_a_validated_twin(stage)
    shield = ShieldSpec.of(params.shield)
    summary: Summary = Skipped("online.steps is 0")
    if learns:
        job, calibration = _train(stage, safety, pretrained)
        summary, shield = job.save(stage.out) | calibration, job.agent.spec.shield
    elif settings.warm_start != NO_FILE:
        task_policy = read_agent(settings.warm_start, task).task_policy
        if task_policy is None:
            raise SaferlError(f"{settings.warm_start} holds no task policy. Name a file that does.")
        save_agent(Agent(task, task_policy, safety, shield), stage.out / "agent.safetensors")
        summary = {"steps": 0, "violations": 0 if task.has_cost else None}
    if shield:
        save_agent(Agent(task, None, safety, shield), stage.out / "shield.safetensors")
    return summary


def _require_a_validated_twin(stage: Context) -> None:
    if stage.params.critic.twin.when_poor == "stop":
        figures = stage.workspace.record("pretrain_critic_recovery").summary.get("twin")
        if figures and not (findings := Findings.of_figures(figures)).trusted:
            raise FailedValidation("before the first shielded step", findings)


def _train(
    stage: Context, safety: SafetyModel | None, pretrained: Path
) -> tuple[OnlineTraining, Figures]:
    params, settings = stage.params, stage.params.online
    with ExitStack() as stack:

        def opened(count: int) -> Envs:
            workers, counter = stage.runtime.workers, stage.counter
            keys = list(settings.info_keys)
            if params.part("penalty.type").needs_margins:
                keys += stage.task.margin_keys
            return stack.enter_context(
                make_envs(stage.task, params.env, count, workers, keys, counter=counter)
            )

        envs, offline = opened(settings.envs), partial(offline_data, stage.workspace)
        validation = opened(min(settings.evaluation_episodes, 64)) if settings.evaluations else None
        parts = params, safety, envs, validation, offline, pretrained
        if isinstance(envs, Machine):
            envs.driver = "learner"
            job: OnlineTraining = _on_the_machine(stage, MachineTraining(envs, offline(), *parts))
        else:
            job = SimulatorTraining(*parts)
        stage.drive(job)
        target, episodes = params.shield.target_risk, params.shield.calibration_episodes
        if target is None:
            return job, {}
        envs = opened(min(episodes, backend_of(stage.task).batch))
        return job, calibrate(job.agent, envs, target, episodes, params.seed)


def _on_the_machine(stage: Context, job: MachineTraining) -> MachineTraining:
    record = shorter_run(stage.workspace, stage.params)
    if record and record.spent:
        job.go_on_from(stage.workspace.data / stage.name, record)
        stage.counter.add(record.spent["steps"] or 0, record.spent["violations"] or 0)
    return job
