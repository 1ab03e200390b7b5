"""The two newest checkpoints of a job.

Arrays are cut into blocks, each stored under its hash. A checkpoint therefore writes only what
has changed, which is little of a replay buffer, and any damage shows on reading.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from saferl_core.common.errors import warn
from saferl_core.common.files import atomic
from saferl_core.common.step_counter import StepCounter
from saferl_core.runtime.job import Job
from saferl_core.runtime.process import random_streams, set_random_streams
from saferl_core.runtime.state import capture, restore

_BLOCK_BYTES = 1 << 22  # 4 MB: few files, of which new steps change one or two
_KEPT = 2  # so that a damaged one has one to fall back on


def _hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Checkpoints:
    def __init__(self, folder: Path, counter: StepCounter | None = None) -> None:
        self._counter = counter or StepCounter()
        self._folder, self._blocks = folder, folder / "blocks"
        self._used: set[str] = set()

    def save(self, job: Job) -> None:
        job.before_checkpoint()
        self._used = set()
        state = {"job": capture(job, self._put), "streams": capture(random_streams(), self._put)}
        state["counter"] = capture(self._counter, self._put)
        text = json.dumps({"blocks": sorted(self._used), **state})
        with atomic(self._folder / f"{job.done:015}.checkpoint") as partial:
            partial.write_text(f"{_hash(text.encode())}\n{text}")
        self._prune()

    def restore(self, job: Job) -> bool:
        """From the newest whole checkpoint, if there is one."""
        for path in reversed(self._manifests()):
            manifest = self._read(path)
            if manifest is None or not all([self._verify(name) for name in manifest["blocks"]]):  # noqa: C419
                warn(f"The checkpoint {path} is damaged. Falling back to the one before, if any.")
                path.unlink()
                continue
            restore(job, manifest["job"], self._get)
            restore(self._counter, manifest["counter"], self._get)
            set_random_streams(restore(None, manifest["streams"], self._get))
            job.after_restore()
            return True
        return False

    def _manifests(self) -> list[Path]:
        return sorted(self._folder.glob("*.checkpoint"))

    def _read(self, path: Path) -> dict[str, Any] | None:
        expected, _, text = path.read_bytes().partition(b"\n")
        return json.loads(text) if _hash(text).encode() == expected else None

    def _verify(self, name: str) -> bool:
        """A bad block is removed, so that a later checkpoint writes it anew."""
        path = self._blocks / name
        whole = path.is_file() and _hash(path.read_bytes()) == name
        if not whole:
            path.unlink(missing_ok=True)
        return whole

    def _put(self, array: np.ndarray) -> dict[str, Any]:
        raw, names = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, []
        for start in range(0, len(raw), _BLOCK_BYTES):
            block = raw[start : start + _BLOCK_BYTES]
            names.append(_hash(block))
            if not (self._blocks / names[-1]).exists():
                with atomic(self._blocks / names[-1]) as partial:
                    partial.write_bytes(block)
        self._used.update(names)
        return {"dtype": array.dtype.str, "shape": array.shape, "blocks": names}

    def _get(self, reference: dict[str, Any]) -> np.ndarray:
        array = np.empty(reference["shape"], reference["dtype"])
        raw = array.reshape(-1).view(np.uint8)
        for index, name in enumerate(reference["blocks"]):
            start = index * _BLOCK_BYTES
            raw[start : start + _BLOCK_BYTES] = np.fromfile(self._blocks / name, np.uint8)
        return array

    def _prune(self) -> None:
        for path in self._manifests()[:-_KEPT]:
            path.unlink()
        manifests = filter(None, map(self._read, self._manifests()))
        needed = {name for manifest in manifests for name in manifest["blocks"]}
        for path in self._blocks.iterdir():
            if path.name not in needed:
                path.unlink()
