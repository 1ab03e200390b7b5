"""Train the task learner, under the method's penalty and shield."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.storage import load_agent, save_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import make_envs
from saferl_core.envs.interface import Envs
from saferl_core.envs.machine.owner import Machine
from saferl_core.evaluation.calibration import calibrate
from saferl_core.evaluation.statistics import Figures
from saferl_core.jobs.context import Context, Skipped, Summary
from saferl_core.jobs.outputs import offline_data
from saferl_core.safety.twin.refits import FailedRehearsal
from saferl_core.training.on_machine import MachineTraining
from saferl_core.training.online import OnlineTraining


def run(stage: Context) -> Summary:
    params, task, settings = stage.params, stage.task, stage.params.online
    pretrained = stage.workspace.data / "pretrain_critic_recovery"
    safety = None
    if params.needs_critic:
        safety = load_agent(pretrained / "safety.safetensors", task).safety
    if settings.steps or settings.warm_start != NO_FILE or not backend_of(task).runs:
        _require_a_passed_rehearsal(stage)
    shield = ShieldSpec.of(params.shield)
    summary: Summary = Skipped("online.steps is 0")
    if settings.steps:
        job, calibration = _train(stage, safety, pretrained)
        summary, shield = job.save(stage.out) | calibration, job.agent.spec.shield
    elif settings.warm_start != NO_FILE:
        pilot = load_agent(settings.warm_start, task).pilot
        if pilot is None:
            raise SaferlError(f"{settings.warm_start} holds no task policy. Name a file that does.")
        save_agent(Agent(task, pilot, safety, shield), stage.out / "agent.safetensors")
        summary = {"steps": 0, "violations": 0 if task.has_cost else None}
    if shield:
        save_agent(Agent(task, None, safety, shield), stage.out / "shield.safetensors")
    return summary


def _require_a_passed_rehearsal(stage: Context) -> None:
    if stage.params.critic.twin.when_poor == "stop":
        findings = stage.workspace.record("pretrain_critic_recovery").summary.get("twin", {})
        if findings.get("doubts"):
            raise FailedRehearsal("before the first shielded step", findings)


def _train(
    stage: Context, safety: SafetyModel | None, pretrained: Path
) -> tuple[OnlineTraining, Figures]:
    params, settings = stage.params, stage.params.online
    with ExitStack() as stack:

        def opened(count: int) -> Envs:
            workers, tally = stage.runtime.workers, stage.tally
            return stack.enter_context(
                make_envs(stage.task, params.env, count, workers, settings.info_keys, tally=tally)
            )

        envs, offline = opened(settings.envs), partial(offline_data, stage.workspace)
        validation = opened(min(settings.evaluation_episodes, 64)) if settings.evaluations else None
        parts = params, safety, envs, validation, offline, pretrained
        if isinstance(envs, Machine):
            envs.driver = "learner"
            job: OnlineTraining = MachineTraining(envs, offline(), *parts)
        else:
            job = OnlineTraining(*parts)
        stage.drive(job)
        target, episodes = params.shield.target_risk, params.shield.calibration_episodes
        if target is None:
            return job, {}
        envs = opened(min(episodes, backend_of(stage.task).batch))
        return job, calibrate(job.agent, envs, target, episodes, params.seed)
