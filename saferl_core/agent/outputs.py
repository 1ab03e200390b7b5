"""The trained agents that the pipeline has left under data/."""

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import load_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.records import DATA, read_record
from saferl_core.common.task import Task

_ONLINE = DATA / "train_online"


def online_agent(checkpoint: str = "latest", task: Task | None = None) -> Agent | None:
    if read_record("train_online").skipped:
        return None
    name = "agent" if checkpoint == "latest" else f"checkpoints/{checkpoint}"
    return load_agent(_ONLINE / f"{name}.safetensors", task)


def final_shield(task: Task | None = None) -> Agent | None:
    if read_record("train_online").params["shield.type"] == "none":
        return None
    return load_agent(_ONLINE / "shield.safetensors", task)


def iql_agent(task: Task | None = None) -> Agent | None:
    """Under the online agent's shield, if there is one."""
    if read_record("offline_iql").skipped:
        return None
    agent, shield = load_agent(DATA / "offline_iql" / "agent.safetensors", task), final_shield(task)
    return shield.with_pilot(agent.pilot) if shield else agent


def named_agent(name: str) -> Agent:
    """`online` (the checkpoint that was evaluated), `iql`, or a path."""
    if name not in ("online", "iql"):
        return load_agent(name)
    evaluated = (DATA / "evaluate" / "record.json").exists()
    checkpoint = read_record("evaluate").params["evaluate.checkpoint"] if evaluated else "latest"
    agent = online_agent(checkpoint) if name == "online" else iql_agent()
    if agent is None:
        raise SaferlError(f"This run trained no {name} agent. Choose another with --agent.")
    return agent
