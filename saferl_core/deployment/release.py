"""What may leave the project: the model that the user names, with what is known against it."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import agent_hash
from saferl_core.common.errors import SaferlError
from saferl_core.common.records import STAGES
from saferl_core.common.secrets import masked_json
from saferl_core.common.settings import AUTO
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import parse, read_yaml
from saferl_core.deployment.onnx_export import Model
from saferl_core.deployment.shield import Shield
from saferl_core.envs.machine.books import Books
from saferl_core.envs.machine.trials import Trials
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
        return notes | ({"certificate": json.dumps(self.certificate)} if self.certificate else {})


def release(workspace: Workspace, name: str, shield_alone: bool, unfit: bool) -> Release:
    """`name` is online, iql or a path. What is NOT FIT is refused, unless `unfit`."""
    if name in _STAGE_OF:
        require_fresh(workspace, _STAGE_OF[name])
    agent = named_shield(workspace, name) if shield_alone else named_agent(workspace, name)
    env, metrics = _env_settings(workspace), _current_metrics(workspace)
    for_a_machine, certificate = agent.task.is_a_machine or env.real is True, None
    guard, verdict = _judge_its_shield(workspace, agent, metrics)
    if not shield_alone and guard is not Standing.NOT_FIT:
        group = _evaluated_as(workspace, agent) if metrics else None
        verdict = judge_agent(group or "agent", metrics, for_a_machine)
        certificate = metrics.get("certificate", {}).get(group)
        verdict = (
            _judge_by_the_books(Books(workspace, env.machine), agent, metrics.get(group or "", {}))
            or verdict
        )
    if verdict.standing is Standing.NOT_FIT and not unfit:
        raise SaferlError(
            f"Nothing was exported. {verdict} To export it all the same, add --unfit."
        )
    if certificate and agent.task.kwargs:  # format 2 has them in clear
        starts = f"its own reset, with env.kwargs {masked_json(agent.task.kwargs)}"
        certificate = certificate | {"start_states": starts}
    _set_safe_action(agent, env, for_a_machine)
    return Release(Shield(agent) if shield_alone else agent, verdict, certificate, env.period)


def _env_settings(workspace: Workspace) -> EnvSettings:
    """Those of the project here, or of the last call of `api.run` on this folder."""
    for path in (Path("params.yaml"), workspace.last_call):
        if path.exists():
            return parse(read_yaml(path)).env
    return EnvSettings()


def _current_metrics(workspace: Workspace) -> Figures:
    """Empty, unless they are of the agents that lie in the workspace."""
    if not all(map(workspace.has_finished, STAGES)):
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


def _judge_its_shield(
    workspace: Workspace, agent: Agent, metrics: Figures
) -> tuple[Standing | None, Verdict]:
    """What bars any use of it, if anything does, and its verdict as a guard for other drivers."""
    doubts, is_the_runs = agent.doubts, False
    if (
        agent.shield
        and workspace.has_finished("train_online")
        and (ours := final_shield(workspace))
    ):
        is_the_runs = agent_hash(ours) == agent_hash(agent.with_pilot(None))
    for stage in (
        STAGES[2:0:-1] if is_the_runs and not doubts else ()
    ):  # format 2 has it there alone
        if twin := workspace.record(stage).summary.get("twin"):
            doubts = () if twin["trusted"] else ("see its report",)
            break
    if doubts:
        words = f"NOT FIT, as its twin is too poor to trust: {'; '.join(doubts)}."
        return Standing.NOT_FIT, Verdict("shield", Standing.NOT_FIT, words)
    return None, judge_shield(metrics if is_the_runs else {})


def _judge_by_the_books(books: Books, agent: Agent, figures: Figures) -> Verdict | None:
    """An evaluation that a crash has stopped leaves no metrics, or those from before it."""
    evidence = Trials(books, agent_hash(agent), "").evidence_under_any_conditions()
    if evidence.failed <= figures.get("in_all_attempts", {}).get("violations", 0):
        return None
    failures = f"{evidence.failed:,} of its {evidence.episodes:,} episodes"
    words = f"NOT FIT to use. On the machine, {failures} had a violation or lost a step."
    return Verdict("agent", Standing.NOT_FIT, words)


def _set_safe_action(agent: Agent, env: EnvSettings, for_a_machine: bool) -> None:
    actions, given = agent.task.actions, [] if env.safe_action == AUTO else env.safe_action
    wanted = (
        f"{', '.join(agent.task.action_labels)}, from {list(actions.low)} to {list(actions.high)}"
    )
    if given:
        if len(given) != actions.size or not all(
            low <= value <= high
            for low, value, high in zip(actions.low, given, actions.high, strict=True)
        ):
            raise SaferlError(f"env.safe_action must hold a number for each of {wanted}.")
        agent.safe_action = torch.tensor(given, dtype=torch.float32)
    elif for_a_machine and not actions.holds_zero:
        raise SaferlError(
            "An exported model answers a faulty reading with env.safe_action, and nobody can guess "
            f"that for this machine. Set it to a number for each of {wanted}. Nothing is retrained."
        )
