"""What may leave the project: the model that the user names, with what is known against it."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.standing import against, agent_hash, judgement_of
from saferl_core.common.errors import SaferlError
from saferl_core.common.records import STAGES
from saferl_core.common.secrets import masked_json
from saferl_core.common.settings import AUTO
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import settings_of
from saferl_core.deployment.onnx_export import Model
from saferl_core.deployment.shield import Shield
from saferl_core.envs.settings import EnvSettings
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.verdicts import Standing, Verdict, judge_agent, judge_shield
from saferl_core.jobs.freshness import require_fresh
from saferl_core.jobs.outputs import final_shield, named_agent, named_shield

_STAGE_OF = {"online": "train_online", "iql": "offline_iql"}


@dataclass(frozen=True)
class Release:
    model: Model
    verdict: Verdict
    certificate: Figures | None
    period: float | None

    @property
    def notes(self) -> dict[str, str]:
        """For the exported file."""
        notes = {"verdict": f"{self.verdict.standing} ({self.verdict})"}
        agent = self.model.agent if isinstance(self.model, Shield) else self.model
        if agent.shield and agent.safety and agent.safety.spec.gain_error:
            notes["gain_error"] = json.dumps(agent.safety.spec.gain_error)
        return notes | ({"certificate": json.dumps(self.certificate)} if self.certificate else {})


def release(here: Workspace, name: str, shield_alone: bool, unfit: bool) -> Release:
    """`name` is online, iql or a path. What is NOT FIT is refused, unless `unfit`."""
    if name in _STAGE_OF:
        require_fresh(here, _STAGE_OF[name])
    agent = named_shield(here, name) if shield_alone else named_agent(here, name)
    home = here if name in _STAGE_OF else Workspace.holding(Path(name))
    # A copy may lie anywhere. The project here speaks for it only if it is of the same task.
    workspace = home or (here if settings_of(here).env.id == agent.task.id else None)
    env = settings_of(workspace).env if workspace else EnvSettings()
    model = agent.with_task_policy(None) if shield_alone else agent
    verdict, certificate = _judge(model, workspace)
    if verdict.standing is Standing.NOT_FIT and not unfit:
        raise SaferlError(
            f"Nothing was exported. {verdict} To export it all the same, add --unfit."
        )
    if certificate and agent.task.kwargs:  # format 2 has them in clear
        starts = f"its own reset, with env.kwargs {masked_json(agent.task.kwargs)}"
        certificate = certificate | {"start_states": starts}
    judged = None if home else judgement_of(model, None)
    _set_safe_action(agent, (judged and judged.safe_action) or env.safe_action)
    period = agent.task.period or (_recorded_period(home) if home else None)
    return Release(Shield(agent) if shield_alone else agent, verdict, certificate, period)


def _judge(model: Agent, workspace: Workspace | None) -> tuple[Verdict, Figures | None]:
    """By the run that it belongs to, or else by what is remembered of it."""
    subject, metrics = "agent" if model.task_policy else "shield", _current_metrics(workspace)
    shares_the_shield = bool(workspace and _has_the_runs_shield(workspace, model))
    if failures := model.failed_checks or (
        shares_the_shield and workspace and _recorded_failures(workspace)
    ):
        words = f"NOT FIT, as its twin is too poor to trust: {'; '.join(failures)}."
        return Verdict("shield", Standing.NOT_FIT, words), None
    judged = judgement_of(model, workspace)
    if judged and judged.standing == Standing.NOT_FIT:
        name = (
            _evaluated_as(workspace, model) if workspace and metrics and model.task_policy else None
        )
        return Verdict(name or subject, Standing.NOT_FIT, judged.words), judged.certificate
    if workspace and metrics and model.task_policy and (group := _evaluated_as(workspace, model)):
        known = metrics.get(group, {}).get("in_all_attempts", {}).get("violations", 0)
        if not against(model, known, workspace):
            certificate = metrics.get("certificate", {}).get(group)
            return judge_agent(group, metrics), certificate
    if metrics and shares_the_shield and not model.task_policy and not against(model, 0, workspace):
        return judge_shield(metrics), None
    if judged:
        return Verdict(subject, Standing(judged.standing), judged.words), judged.certificate
    return Verdict(subject, Standing.NOT_EVALUATED, "not evaluated for violations."), None


def _current_metrics(workspace: Workspace | None) -> Figures:
    """Empty, unless they are of the agents that lie in the workspace."""
    if workspace is None or not all(map(workspace.has_finished, STAGES)):
        return {}
    if any(
        workspace.record(s).key != key for s, key in workspace.record("evaluate").inputs.items()
    ):
        return {}
    return dict(json.loads((workspace.data / "evaluate/metrics.json").read_bytes()))


def _evaluated_as(workspace: Workspace, agent: Agent) -> str | None:
    trained = (name for name, stage in _STAGE_OF.items() if not workspace.record(stage).skipped)
    return next(
        (n for n in trained if agent_hash(named_agent(workspace, n)) == agent_hash(agent)), None
    )


def _has_the_runs_shield(workspace: Workspace, model: Agent) -> bool:
    ours = model.shield and workspace.has_finished("train_online") and final_shield(workspace)
    return bool(ours and agent_hash(ours) == agent_hash(model.with_task_policy(None)))


def _recorded_failures(workspace: Workspace) -> tuple[str, ...]:
    """Format 2 has them in the records alone."""
    twins = (workspace.record(stage).summary.get("twin") for stage in STAGES[2:0:-1])
    return () if next(filter(None, twins), {"trusted": True})["trusted"] else ("see its report",)


def _recorded_period(workspace: Workspace) -> float | None:
    """Before format 4 a model did not hold it."""
    trained = workspace.has_finished("train_online") and workspace.record("train_online")
    return trained.params.get("env.period") if trained else None


def _set_safe_action(agent: Agent, given: list[float]) -> None:
    actions = agent.task.actions
    wanted = (
        f"{', '.join(agent.task.action_labels)}, from {list(actions.low)} to {list(actions.high)}"
    )
    if given not in (AUTO, []):
        if not actions.contain(given):
            raise SaferlError(f"env.safe_action must hold a number for each of {wanted}.")
        agent.safe_action = torch.tensor(given, dtype=torch.float32)
    elif not (actions.holds_zero or actions.start):
        raise SaferlError(
            "An exported model answers a faulty reading with env.safe_action, and nobody can guess "
            f"that for {agent.task.id}. In its project, set that key to a number for each of "
            f"{wanted}. Nothing is retrained."
        )
