"""Models on disk: one safetensors file, with a JSON description in its metadata."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from saferl_core.agent.agent import Agent, AgentSpec
from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.files import atomic, check_version
from saferl_core.common.task import Task

VERSION = 1
_KEY = "saferl"  # one key only: safetensors writes several in a random order


def save_agent(agent: Agent, path: Path) -> None:
    description = json.dumps({"version": VERSION, **agent.spec.model_dump(mode="json")})
    weights = {name: value.cpu().contiguous() for name, value in agent.state_dict().items()}
    with atomic(path) as partial:
        partial.write_bytes(save(weights, {_KEY: description}))


def load_agent(path: str | Path, task: Task | None = None) -> Agent:
    """Open a saved agent or shield. With `task`, one made for any other task is refused."""
    path = Path(path)
    if not path.is_file():
        raise SaferlError(f"There is no model file {path}. Check the path, or run dvc repro.")
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            weights = file.get_tensors()
        check_version(path, description.pop("version"), VERSION)
        with torch.random.fork_rng(devices=[]):  # loading must not shift a seeded run
            agent = Agent.from_spec(AgentSpec.model_validate(description))
        agent.load_state_dict(weights)
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise SaferlError(
            f"{path} is not a whole saferl model ({one_line(error, 120)}). "
            "Use a .safetensors file that a stage wrote."
        ) from error
    if task is not None:
        task.require_same(agent.task, str(path))
    return agent
