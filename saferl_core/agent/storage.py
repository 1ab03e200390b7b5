"""Agents and shields on disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saferl_core.agent.agent import Agent, AgentSpec
from saferl_core.agent.standing import NOT_FIT, Judgement, judgement_of
from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.task import Task, optional
from saferl_core.common.task_matching import require_same_task
from saferl_core.common.workspace import Workspace
from saferl_core.nn.storage import load_module, save_module


class _FileSpec(AgentSpec):
    """The checksum covers the verdicts too, and the model's own hash does not."""

    verdicts: dict[str, Judgement] = optional({})


def save_agent(agent: Agent, path: Path, verdicts: Mapping[str, Judgement] | None = None) -> None:
    save_module(agent, _FileSpec(**dict(agent.spec), verdicts=dict(verdicts or {})), path)


def load_agent(path: str | Path, task: Task | None = None, *, unfit: bool = False) -> Agent:
    """Open a saved agent or shield. With `task`, one made for any other task is refused.

    One that is known to be NOT FIT acts only with `unfit`.
    """
    return load_judged(path, "agent", task, unfit)


def load_judged(path: str | Path, role: str, task: Task | None, unfit: bool) -> Agent:
    """For a user, who means to use it as an "agent" or as a "shield"."""
    agent = read_agent(path, task)
    agent.acts_unfit = unfit
    if unfit:
        return agent
    models = {
        "agent": agent.task_policy and agent,
        "shield": agent.shield and agent.with_task_policy(None),
    }
    home = Workspace.holding(Path(path))
    judged = {name: judgement_of(model, home) for name, model in models.items() if model}
    agent.objections = {
        name: it.words for name, it in judged.items() if it and it.standing == NOT_FIT
    }
    if agent.task.has_cost and judged and not judged.get(role if agent.task_policy else "shield"):
        warn(
            f"{path} carries no verdict, and none is known for it here, so it may be NOT FIT. The "
            "models in data/evaluate/models carry theirs."
        )
    return agent


def read_agent(path: str | Path, task: Task | None = None) -> Agent:
    """For a stage, which may evaluate or go on training a model of any standing."""

    def build(description: dict[str, Any]) -> Agent:
        spec = _FileSpec.model_validate(description)
        agent = Agent.from_spec(spec)
        agent.carried_verdicts = dict(spec.verdicts)
        return agent

    agent = load_module(Path(path), build)
    agent.note_plausible_readings()
    if task is not None:
        require_suitable(agent, task, str(path))
    return agent


def require_suitable(agent: Agent, task: Task, what: str) -> None:
    require_same_task(task, agent.task, what)
    theirs = agent.layout
    if theirs.window and theirs != task.layout:
        raise SaferlError(
            f"{what} reads {theirs.window} earlier readings and {theirs.history} actions. Set "
            f"env.window to {theirs.window}, and env.history to {theirs.history}."
        )
