"""Agents and shields on disk."""

from pathlib import Path

from saferl_core.agent.agent import Agent, AgentSpec
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.nn.storage import checksum_of, load_module, save_module


def save_agent(agent: Agent, path: Path) -> None:
    save_module(agent, agent.spec, path)


def agent_hash(agent: Agent) -> str:
    """Of its weights, threshold and task."""
    return checksum_of(agent, agent.spec)


def load_agent(path: str | Path, task: Task | None = None, *, unfit: bool = False) -> Agent:
    """Open a saved agent or shield. With `task`, one made for any other task is refused.

    One for a machine whose shield failed its rehearsal acts only with `unfit`.
    """
    agent = load_module(Path(path), lambda spec: Agent.from_spec(AgentSpec.model_validate(spec)))
    agent.acts_unfit = unfit
    if task is not None:
        require_suitable(agent, task, str(path))
    return agent


def require_suitable(agent: Agent, task: Task, what: str) -> None:
    task.require_same(agent.task, what)
    theirs = agent.layout
    if theirs.window and theirs != task.layout:
        raise SaferlError(
            f"{what} reads {theirs.window} earlier readings and {theirs.history} actions. Set "
            f"env.window to {theirs.window}, and env.history to {theirs.history}."
        )
