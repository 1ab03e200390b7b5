"""What is known for and against a saved model, wherever its file has gone.

A model is written before it is judged, so its verdict is kept under its hash: in the record of the
evaluation beside it, and in the user's state folder for any copy on this computer. The evaluation
also writes copies that carry their verdicts inside.
"""

from pathlib import Path
from typing import Any

from saferl_core.agent.agent import Agent
from saferl_core.common.files import write_json
from saferl_core.common.records import STAGES
from saferl_core.common.task import Description
from saferl_core.common.workspace import Workspace, users_state
from saferl_core.hardware.identity import all_machines
from saferl_core.hardware.trials import Trials
from saferl_core.nn.storage import checksum_of

NOT_FIT = "NOT FIT"


class Judgement(Description):
    standing: str
    words: str
    certificate: dict[str, Any] | None = None
    failures: int = 0  # on the machine, which it has taken into account
    safe_action: list[float] | None = None  # of the project that judged it
    conditions: str = ""  # a hash of those that it was judged under
    episodes: int = 0  # that it has played under them


def agent_hash(agent: Agent) -> str:
    """Of its weights, threshold and task."""
    return checksum_of(agent, agent.spec)


def hashes_on_a_machine(agent: Agent) -> list[str]:
    """The first leaves the task out, which a mere rename would change."""
    return [checksum_of(agent, agent.spec.shield or Description()), agent_hash(agent)]


def remember(model_hash: str, judgement: Judgement) -> None:
    write_json(_note(model_hash, "verdict"), judgement.model_dump())


def note_a_crash_under(guarded: Agent) -> None:
    write_json(_note(agent_hash(guarded.with_task_policy(None)), "crash"), True, durable=True)


def judgement_of(model: Agent, workspace: Workspace | None) -> Judgement | None:
    """A crash that ends a run leaves no evaluation, so the machine's step log has the last word."""
    judgement = _best_informed(model, workspace)
    if words := against(model, judgement.failures if judgement else 0, workspace):
        safe_action = judgement.safe_action if judgement else None
        return Judgement(standing=NOT_FIT, words=words, safe_action=safe_action)
    return judgement


def _best_informed(model: Agent, workspace: Workspace | None) -> Judgement | None:
    model_hash, noted, recorded = agent_hash(model), None, None
    if _note(model_hash, "verdict").exists():
        noted = Judgement.model_validate_json(_note(model_hash, "verdict").read_bytes())
    if workspace and workspace.has_finished(STAGES[-1]):
        recorded = workspace.record(STAGES[-1]).summary.get("judgements", {}).get(model_hash)
    found = recorded or model.carried_verdicts.get(model_hash)
    own = Judgement.model_validate(found) if found else None
    if own is None or noted is None:
        return own or noted
    if noted.conditions == own.conditions and noted.episodes != own.episodes:
        return max(own, noted, key=lambda judgement: judgement.episodes)
    # A copy's verdict may be older than this computer's.
    return noted if noted.standing == NOT_FIT and not recorded else own


def against(model: Agent, known_failures: int, workspace: Workspace | None) -> str | None:
    if model.task_policy is None:
        crashed = _note(agent_hash(model), "crash").exists()
        return (
            f"{NOT_FIT} to use, as the machine has crashed under this shield." if crashed else None
        )
    folders = [*all_machines(), *([workspace.machine.resolve()] if workspace else [])]
    evidence = Trials(folders, hashes_on_a_machine(model)).evidence()
    if evidence.failed <= known_failures:
        return None
    return (
        f"{NOT_FIT} to use. On the machine, {evidence.failed:,} of its {evidence.episodes:,} "
        "episodes had a violation, lost a step or were aborted."
    )


def _note(model_hash: str, kind: str) -> Path:
    return users_state() / "models" / f"{model_hash}.{kind}.json"
