"""All the episodes that one model has played under one set of conditions, on this computer.

They add up, so that no shorter evaluation and no other seed can wipe a failure out.
"""

import json

import numpy as np
from filelock import FileLock

from saferl_core.common.files import write_json
from saferl_core.common.hashing import digest
from saferl_core.common.workspace import users_state
from saferl_core.rollout.episodes import FINGERPRINT, Episodes

TOO_NEAR = "too_near"  # a column: a limit was not cleared by its sensor's noise
_COLUMNS = ("violations", "cost", TOO_NEAR, "length", *FINGERPRINT)


def with_earlier_attempts(
    episodes: Episodes, seed: int, model_hash: str, conditions: object
) -> Episodes:
    """These and all the earlier ones. One that was played before counts once, at its worst."""
    path = users_state() / "models" / f"{model_hash}.{digest(conditions)}.episodes.json"
    with FileLock(path.with_suffix(".lock")):
        rows = json.loads(path.read_bytes()) if path.exists() else {}
        played = np.column_stack([episodes[name] for name in _COLUMNS]).tolist()
        for number, row in zip(episodes["episode"].astype(int).tolist(), played, strict=True):
            name = f"{seed}-{number}"
            rows[name] = max(row, rows.get(name, row))
        write_json(path, rows)
    table = np.array([rows[name] for name in sorted(rows)])
    return dict(zip(_COLUMNS, table.T, strict=True))
