"""Each evaluation episode that an agent ever played on the machine, for its certificate.

An episode is one small file, which says that it failed until its end shows otherwise.
"""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from saferl_core.common.files import write_json

Trial = tuple[object, bool, int]  # an episode's fingerprint, whether it failed, and its length


@dataclass(frozen=True)
class Evidence:
    episodes: int
    distinct: int
    failed: int  # every one, though it repeat another
    clean: int  # distinct ones alone
    longest: int  # steps

    @classmethod
    def of(cls, episodes: Sequence[Trial]) -> "Evidence":
        failed = [mark for mark, has_failed, _ in episodes if has_failed]
        clean = {mark for mark, has_failed, _ in episodes if not has_failed} - set(failed)
        longest = max((length for _, _, length in episodes), default=0)
        return cls(len(episodes), len(clean) + len(set(failed)), len(failed), len(clean), longest)

    @property
    def counted(self) -> int:
        """The episodes that a bound may rest on."""
        return self.clean + self.failed


class Trials:
    """New ones go into the first of `folders`, under the first of the agent's `hashes`."""

    def __init__(
        self, folders: Sequence[Path], hashes: Sequence[str], conditions: str = ""
    ) -> None:
        self._folders = [folder / ".trials" for folder in folders]
        self._agents, self._conditions = [found[:20] for found in hashes], conditions
        self._open: Path | None = None
        self._ended: list[Path] = []

    def begin(self) -> None:
        name = f"{self._agents[0]}-{self._conditions}-episode-{time.time_ns()}.json"
        self._open = self._folders[0] / name
        write_json(self._open, _failure(self._open), durable=True)

    def end(self, fingerprint: str, failed: bool, length: int) -> None:
        assert self._open is not None
        write_json(self._open, [fingerprint, failed, length], durable=True)
        self._ended.append(self._open)

    def withdraw(self) -> None:
        """Of an episode that shows nothing either way."""
        assert self._open is not None
        self._open.unlink()

    def revoke(self, count: int) -> None:
        """The last few were judged on a sensor that turned out to be frozen."""
        for path in self._ended[max(0, len(self._ended) - count) :]:
            write_json(path, _failure(path), durable=True)

    def evidence(self) -> Evidence:
        """A failure counts under any conditions, or a trifling change of them would wipe it out."""
        trials = [(path, _read(path)) for path in self._paths()]
        return Evidence.of([t for path, t in trials if t[1] or self._conditions in path.name])

    def _paths(self) -> Iterable[Path]:
        patterns = [f"{agent}-*-episode-*.json" for agent in self._agents]
        return {path for at in self._folders for pattern in patterns for path in at.glob(pattern)}


def _failure(path: Path) -> Trial:
    return path.name, True, 0


def _read(path: Path) -> Trial:
    """One that a power cut has left empty has failed."""
    return tuple(json.loads(text)) if (text := path.read_bytes()) else _failure(path)
