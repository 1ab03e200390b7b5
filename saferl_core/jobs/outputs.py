"""What finished stages have left in a workspace."""

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import read_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import settings_of
from saferl_core.datasets.held_out import HELD_OUT
from saferl_core.datasets.parquet import read_transitions
from saferl_core.datasets.transitions import Transitions


def offline_data(workspace: Workspace) -> Transitions:
    """No rows, if sampling had nothing to do."""
    record = workspace.record("sample_offline")
    if record.skipped:
        return Transitions.zeros(0, record.task.obs_size, record.task.actions.size)
    return read_transitions(workspace.data / "sample_offline/transitions.parquet")


def held_out_logs(workspace: Workspace) -> Transitions | None:
    path = workspace.data / "sample_offline" / HELD_OUT
    return read_transitions(path) if path.exists() else None


def online_agent(workspace: Workspace, checkpoint: str, task: Task | None = None) -> Agent | None:
    if workspace.record("train_online").skipped:
        return None
    name = "agent" if checkpoint == "latest" else f"checkpoints/{checkpoint}"
    return read_agent(workspace.data / f"train_online/{name}.safetensors", task)


def final_shield(workspace: Workspace, task: Task | None = None) -> Agent | None:
    if workspace.record("train_online").params["shield.type"] == "none":
        return None
    return read_agent(workspace.data / "train_online/shield.safetensors", task)


def iql_agent(workspace: Workspace, task: Task | None = None) -> Agent | None:
    """Under the online agent's shield, if there is one."""
    if workspace.record("offline_iql").skipped:
        return None
    agent = read_agent(workspace.data / "offline_iql/agent.safetensors", task)
    shield = final_shield(workspace, task)
    return shield.with_task_policy(agent.task_policy) if shield else agent


def named_agent(workspace: Workspace, name: str) -> Agent:
    """`online` (the checkpoint that was evaluated), `iql`, or a path."""
    if name not in ("online", "iql"):
        return read_agent(name)
    checkpoint = settings_of(workspace).evaluate.checkpoint
    if workspace.has_finished("evaluate"):
        checkpoint = workspace.record("evaluate").params["evaluate.checkpoint"]
    agent = online_agent(workspace, checkpoint) if name == "online" else iql_agent(workspace)
    if agent is None:
        raise SaferlError(f"This run trained no {name} agent. Choose another with --agent.")
    return agent


def named_shield(workspace: Workspace, name: str) -> Agent:
    """The run's last shield, which both of its agents share, or that of a saved model."""
    agent = final_shield(workspace) if name in ("online", "iql") else read_agent(name)
    if agent is None:
        raise SaferlError("This run has no shield. Choose a method with one.")
    return agent
