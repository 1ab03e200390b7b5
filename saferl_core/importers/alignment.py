"""Layouts of arrays that would read as sound steps, and are none."""

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.importers.source import Chunk, Source

_LEAST_STEPS = 4
_CLEARLY = 4.0  # times smaller squared errors, for one pairing of actions and moves to be better
_LEAST_BLANK_ROWS = 2


def has_late_actions(rows: Chunk) -> bool:
    """Whether each row holds the action that led to its reading, after a blank first row.

    ExORL, DrQ and Dreamer save episodes so. The next row's action then explains each move.
    """
    if "next_obs" in rows or len(rows["place"]) <= _LEAST_STEPS:
        return False
    obs, action = rows["obs"].astype(float), rows["action"].astype(float)
    ends = np.zeros(len(obs), bool)
    for name in rows.keys() & {"terminated", "truncated", "done"}:
        ends |= rows[name] > 0
    if "started" in rows:
        ends[:-1] |= rows["started"][1:] > 0
    if "episode" in rows:
        ends[:-1] |= rows["episode"][1:] != rows["episode"][:-1]
    is_first, goes_on = np.r_[True, ends[:-1]], ~ends[:-1]
    is_blank = ~action.any(1) & (rows.get("reward", np.zeros(len(obs))) == 0)
    if not is_blank[is_first].all() or is_blank.mean() > 0.5 or goes_on.sum() < _LEAST_STEPS:
        return False
    moves = np.diff(obs, axis=0)[goes_on]
    moves /= moves.std(0) + 1e-12

    def squared_errors(actions: np.ndarray) -> np.ndarray:
        inputs = np.column_stack([actions, obs[:-1], np.ones(len(actions))])[goes_on]
        if len(inputs) < 2 * inputs.shape[1]:  # too few to allow for the readings too
            inputs = np.column_stack([actions, np.ones(len(actions))])[goes_on]
        return np.asarray(np.square(moves - inputs @ np.linalg.lstsq(inputs, moves)[0]).mean(0))

    own, following = squared_errors(action[:-1]), squared_errors(action[1:])
    return bool((own > _CLEARLY * following + 1e-6).any() and own.sum() > following.sum())


def late_actions_problem(source: Source) -> str:
    return (
        f"In {source.path} each episode begins with a blank row, and each move follows the next "
        "row's action. So a row seems to hold the action that led to its reading, as ExORL, DrQ "
        "and Dreamer save them. Save obs[:-1] and, as next_obs, obs[1:], beside action[1:] and "
        "reward[1:]."
    )


def blank_rows_at_the_end(chunk: Chunk, before: int) -> int:
    """Of zeros alone. `before` is that count for the chunks so far."""
    columns = [values.reshape(len(values), -1) for name, values in chunk.items() if name != "place"]
    filled = np.flatnonzero(np.any([column.any(1) for column in columns], 0))
    return (
        len(chunk["place"]) - 1 - int(filled[-1]) if len(filled) else before + len(chunk["place"])
    )


def require_filled(source_name: object, rows: int, blank: int) -> None:
    if _LEAST_BLANK_ROWS <= blank < rows:
        raise SaferlError(
            f"{source_name} ends in {blank:,} rows of zeros, like the unfilled part of a replay "
            f"buffer. Save only its first {rows - blank:,} rows. If those are steps, mark the last "
            "as a time-out."
        )
