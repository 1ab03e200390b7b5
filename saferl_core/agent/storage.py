"""Agents and shields on disk."""

from pathlib import Path

from saferl_core.agent.agent import Agent, AgentSpec
from saferl_core.agent.standing import NOT_FIT, judgement_of
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.nn.storage import load_module, save_module


def save_agent(agent: Agent, path: Path) -> None:
    save_module(agent, agent.spec, path)


def load_agent(path: str | Path, task: Task | None = None, *, unfit: bool = False) -> Agent:
    """Open a saved agent or shield. With `task`, one made for any other task is refused.

    One that is known to be NOT FIT acts only with `unfit`.
    """
    agent = load_module(Path(path), lambda spec: Agent.from_spec(AgentSpec.model_validate(spec)))
    if not unfit:
        agent.objections = _objections(agent, Workspace.holding(Path(path)))
    agent.acts_unfit = unfit
    agent.note_plausible_readings()
    if task is not None:
        require_suitable(agent, task, str(path))
    return agent


def _objections(agent: Agent, workspace: Workspace | None) -> dict[str, str]:
    roles = {"agent": agent.pilot and agent, "shield": agent.shield and agent.with_pilot(None)}
    judged = {role: judgement_of(model, workspace) for role, model in roles.items() if model}
    return {role: it.words for role, it in judged.items() if it and it.standing == NOT_FIT}


def require_suitable(agent: Agent, task: Task, what: str) -> None:
    task.require_same(agent.task, what)
    theirs = agent.layout
    if theirs.window and theirs != task.layout:
        raise SaferlError(
            f"{what} reads {theirs.window} earlier readings and {theirs.history} actions. Set "
            f"env.window to {theirs.window}, and env.history to {theirs.history}."
        )
