"""Starting from saved weights."""

from pathlib import Path

from saferl_core.agent.agent import Pilot
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.storage import load_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task


def warm_start(model: Pilot | SafetyModel, path: Path, task: Task) -> None:
    agent = load_agent(path, task)
    saved = agent.pilot if isinstance(model, Pilot) else agent.safety
    what = "task policy" if isinstance(model, Pilot) else "safety critic"
    if saved is None:
        raise SaferlError(f"{path} holds no {what} to start from. Name a file that does.")
    for name, ours in model.spec:
        if (theirs := getattr(saved.spec, name)) != ours:
            raise SaferlError(
                f"The {what} in {path} was built with {name} [{theirs}], but params.yaml asks for "
                f"[{ours}]. Use the params that it was trained with."
            )
    model.load_state_dict(saved.state_dict())
