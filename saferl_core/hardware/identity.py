"""Which folders hold a machine's step log, whatever it is called now and wherever it is driven
from.

Each folder has a card with all that its machine has been known by. In doubt two machines share
their step log, which stops a run too soon and never too late.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from saferl_core.common.files import write_json
from saferl_core.common.task import Task
from saferl_core.common.workspace import Workspace, users_state
from saferl_core.envs.settings import EnvSettings

_CARD = ".card.json"


def project_mark(workspace: Workspace) -> str:
    """It is part of each file's name."""
    return _short_hash(bytes(workspace.machine.parent.resolve() / workspace.machine.name))


def all_machines() -> list[Path]:
    return sorted(filter(Path.is_dir, (users_state() / "machines").glob("*")))


@dataclass
class Card:
    names: set[str] = field(default_factory=set)
    projects: set[str] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)
    shapes: set[str] = field(default_factory=set)  # the numbers of readings and actions
    descriptions: set[str] = field(default_factory=set)  # those, with bounds and limits

    @classmethod
    def of(cls, workspace: Workspace, env: EnvSettings, task: Task | None) -> "Card":
        card = cls({env.machine} - {None}, {project_mark(workspace)}, {env.id})  # type: ignore[arg-type]
        if task is not None:
            edges = sorted(json.dumps([it.entry, it.low, it.high]) for it in task.limits)
            whole = [task.obs_size, task.actions.low, task.actions.high, edges]
            card.shapes = {f"{task.obs_size}x{task.actions.size}"}
            card.descriptions = {_short_hash(json.dumps(whole).encode())}
        return card

    @classmethod
    def read(cls, folder: Path) -> "Card":
        if (folder / _CARD).exists():
            return cls(**{k: set(v) for k, v in json.loads((folder / _CARD).read_bytes()).items()})
        # Format 3 has no card: the folder has the machine's name, and each file its project's mark.
        return cls({folder.name}, {file.stem.split("-")[-2] for file in folder.glob("*-*-*.csv")})

    def add_to(self, folder: Path, is_new: bool) -> None:
        old = asdict(Card() if is_new else Card.read(folder))
        joined = {name: sorted(marks | old[name]) for name, marks in asdict(self).items()}
        write_json(folder / _CARD, joined, durable=True)

    @property
    def new_folder(self) -> Path:
        task = re.sub(r"\W+", "_", min(self.ids))[:60]
        name = min(self.names, default="-".join([task, *self.descriptions]))
        return users_state() / "machines" / name

    def folders(self, linked: Path) -> list[Path]:
        """`linked` is where the project's link points, which outlasts a move of the project."""
        cards = {folder: Card.read(folder) for folder in all_machines()}
        named = [f for f, card in cards.items() if self.names & card.names]
        here = [
            f for f, card in cards.items() if self.projects & card.projects or f.resolve() == linked
        ]
        unclaimed = [f for f, card in cards.items() if not (self.names and card.names)]
        same_id = {f for f, card in cards.items() if self.ids & card.ids or not card.ids}
        if not self.shapes:  # the task is not open, so the best match must do
            ours = named + [f for f in here if f in same_id]
            found = ours or [f for f in unclaimed if self.ids & cards[f].ids] or here
            return list(dict.fromkeys(found))
        same_shape = {
            f for f, card in cards.items() if self.shapes & card.shapes or not card.shapes
        }
        renamed = [f for f in here if f in same_id or f in same_shape]
        elsewhere = [
            f
            for f in unclaimed
            if (self.ids & cards[f].ids and f in same_shape)
            or self.descriptions & cards[f].descriptions
        ]
        return list(dict.fromkeys(named + renamed + elsewhere))


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
