"""Each evaluation episode that an agent ever played on the machine, for its certificate.

An episode is one small file, which says that it failed until its end shows otherwise.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from saferl_core.common.files import write_json
from saferl_core.envs.machine.books import Books


@dataclass(frozen=True)
class Evidence:
    episodes: int
    distinct: int
    failed: int  # every one, though it repeat another
    clean: int  # distinct ones alone
    longest: int  # steps

    @classmethod
    def of(cls, episodes: list[tuple[object, bool, int]]) -> "Evidence":
        """From each one's fingerprint, whether it failed, and its length."""
        failed = [mark for mark, has_failed, _ in episodes if has_failed]
        clean = {mark for mark, has_failed, _ in episodes if not has_failed} - set(failed)
        longest = max((length for _, _, length in episodes), default=0)
        return cls(len(episodes), len(clean) + len(set(failed)), len(failed), len(clean), longest)


class Trials:
    def __init__(self, books: Books, agent_hash: str, conditions: str) -> None:
        self._folder, self._agent = books.folder / ".trials", agent_hash[:20]
        self._name = f"{self._agent}-{conditions}"
        self._open: Path | None = None

    def begin(self) -> None:
        self._open = self._folder / f"{self._name}-episode-{time.time_ns()}.json"
        write_json(self._open, [self._open.name, True, 0])

    def end(self, fingerprint: str, failed: bool, length: int) -> None:
        if self._open is not None:
            write_json(self._open, [fingerprint, failed, length])
        self._open = None

    def withdraw(self) -> None:
        """An episode that was cut short with no fault shows nothing either way."""
        if self._open is not None:
            self._open.unlink()
        self._open = None

    def evidence(self) -> Evidence:
        return self._gathered(self._name)

    def evidence_under_any_conditions(self) -> Evidence:
        return self._gathered(f"{self._agent}-*")

    def look(self, clean: int) -> int:
        """Note that a certificate is tried on this many episodes. Returns how many earlier tries
        had fewer."""
        write_json(self._folder / f"{self._name}-look-{clean}.json", clean)
        looks = self._folder.glob(f"{self._name}-look-*.json")
        return sum(json.loads(path.read_bytes()) < clean for path in looks)

    def _gathered(self, name: str) -> Evidence:
        paths = self._folder.glob(f"{name}-episode-*.json")
        return Evidence.of([json.loads(path.read_bytes()) for path in paths])
