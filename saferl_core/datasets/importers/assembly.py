"""From any source's rows to transitions: checks, episode ends and next observations."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.ordering import in_order
from saferl_core.datasets.importers.source import FLAGS, VECTORS, Chunk, Source, check_size
from saferl_core.datasets.parquet import Header
from saferl_core.datasets.transitions import Transitions

# `auto`: the file's, which some formats may lack. `optional`: the file's, if it has one.
Cost = Literal["auto", "required", "optional", "termination"]
_LOOKAHEAD = 2  # rows that wait for the next chunk, which decides their end and next observation


def assemble(
    source: Source, cost: Cost, time_limit: int | None
) -> tuple[Header, Iterator[Transitions]]:
    has_cost = "cost" in source.fields or cost == "termination"
    if not has_cost and (cost == "required" or (cost == "auto" and not source.cost_is_optional)):
        other = (
            ""
            if cost == "required"
            else ", or --cost optional if it is for IQL or for a task with env.limits"
        )
        raise SaferlError(
            f"{source.path} has no cost. Add one, or use saferl import --cost termination if "
            f"ending early is the violation{other}."
        )
    chunks, notes = _checked_chunks(source), []
    if {"episode", "step"} & set(source.fields) and not source.ordered:
        ordered = in_order(chunks, "next_obs" in source.fields, source.place_name)
        chunks, notes = ordered.chunks, ordered.notes
    header = Header(
        has_reward="reward" in source.fields,
        parts=source.parts,
        obs_size=source.obs_size,
        action_size=source.action_size,
        has_cost=has_cost,
        action_units=source.action_units,
        assumptions=(*source.assumptions, *notes, *_assumptions(source, cost, time_limit)),
    )
    return header, _stream(source, chunks, cost, time_limit)


def _assumptions(source: Source, cost: Cost, time_limit: int | None) -> Iterator[str]:
    fields = set(source.fields)
    if "done" in fields and not fields & {"terminated", "truncated"}:
        yield "`done` does not tell time-outs from terminations. " + (
            f"An end before step {time_limit} was taken as a termination."
            if time_limit
            else "Every end was taken as a time-out; saferl import --time-limit tells them apart."
        )
    elif not fields & {"truncated", "done"}:
        yield "Time-outs are not marked. " + (
            f"One was assumed at step {time_limit} of each episode."
            if time_limit
            else "Marked ends were taken as true terminations, and a change of episode or a jump "
            "in the observations as a time-out; saferl import --time-limit finds the others."
        )
    elif not fields & {"terminated", "done"}:
        yield "Terminations are not marked, so none was assumed."
    if "next_obs" not in fields:
        yield (
            "Next observations were taken from the following row. The step before a time-out has "
            "none, and was left out unless it is a violation."
        )
    if cost == "termination":
        yield "Each termination was taken as a violation."
    elif "cost" not in fields:
        yield "There is no cost, so this data can teach a shield only beside env.limits."
    if "reward" not in fields:
        yield "There is no reward, so this data cannot train IQL."


def _checked_chunks(source: Source) -> Iterator[Chunk]:
    total = 0
    for chunk in source.chunks:
        check_size(source.path, total := total + len(chunk["place"]), source.obs_size)
        yield _checked(source, chunk)


def _checked(source: Source, chunk: Chunk) -> Chunk:
    place, clean = chunk["place"], {}
    sizes = dict(zip(VECTORS, [source.obs_size] * 2 + [source.action_size] * 2, strict=True))
    if missing := set(source.fields) - set(chunk):
        raise SaferlError(f"{source.path} has no {min(missing)} from step {place[0]} on. Add it.")
    for name in {*source.fields, "place"}:
        values, width = chunk[name], sizes.get(name, 1)
        if len(values) != len(place) or values.size != width * len(place):
            raise SaferlError(
                f"{source.path}: {name} has the shape {values.shape} where ({len(place)}, {width}) "
                "is needed. Make the columns agree."
            )
        values = values.reshape(len(place), width)
        if name not in ("episode", "place"):
            with np.errstate(over="ignore"):
                values = values.astype(np.float64 if name == "step" else np.float32)
            wrong = (values != 0) & (values != 1) if name in FLAGS else ~np.isfinite(values)
            if wrong.any():
                row, axis = np.argwhere(wrong)[0]
                own = source.mapped.get(name, ())
                column = own[axis] if len(own) == width else name
                raise SaferlError(
                    f"{source.path}, {source.place_name} {place[row]}: {column} is "
                    f"{values[row, axis]}, not {'0 or 1' if name in FLAGS else 'a finite number'}. "
                    "Correct or remove it."
                )
        if name == "action" and source.action_units == "unit":  # they were saved before clipping
            values = values.clip(-1, 1)
        clean[name] = values if name in VECTORS else values[:, 0]
    return clean


def _stream(
    source: Source, chunks: Iterator[Chunk], cost: Cost, time_limit: int | None
) -> Iterator[Transitions]:
    waiting: Chunk = {}
    episode = step = 0
    for rows in chunks:
        if waiting:
            rows = {name: np.concatenate([waiting[name], values]) for name, values in rows.items()}
        table, keep = _transitions(source, rows, episode, step, cost, time_limit)
        ready = max(0, len(table) - _LOOKAHEAD)
        yield table[:ready][keep[:ready]]
        waiting = {name: values[ready:] for name, values in rows.items()}
        episode, step = int(table.episode[ready]), int(table.step[ready])
    if not waiting:
        raise SaferlError(f"{source.path} holds no rows. Save it again.")
    table, keep = _transitions(source, waiting, episode, step, cost, time_limit)
    yield table[keep]


def _steps(ends: np.ndarray, first_step: int) -> np.ndarray:
    index = np.arange(len(ends))
    starts = np.where(np.r_[False, ends[:-1]], index, -first_step)
    steps: np.ndarray = index - np.maximum.accumulate(starts)
    return steps


def _require_time_order(source: Source, rows: Chunk, ends: np.ndarray) -> None:
    backwards = ~ends[:-1] & (rows["step"][1:] < rows["step"][:-1])
    if backwards.any():
        raise SaferlError(
            f"{source.path}, {source.place_name} {rows['place'][1:][backwards][0]}: step goes "
            "back within an episode. Sort the rows by episode and step, and mark each end."
        )


def _transitions(
    source: Source, rows: Chunk, episode: int, first_step: int, cost: Cost, time_limit: int | None
) -> tuple[Transitions, np.ndarray]:
    """`rows` as if the file ended with them, and which of them to keep."""
    obs, count = rows["obs"], len(rows["place"])
    terminated, truncated, done, intervened, started = (
        rows.get(name, np.zeros(count)) > 0 for name in FLAGS
    )
    ends = terminated | truncated | done
    ends[:-1] |= started[1:]
    ends[-1] = True
    if "episode" in rows:
        ends[:-1] |= rows["episode"][1:] != rows["episode"][:-1]
    if "next_obs" in rows and not {"truncated", "done"} & set(rows):
        ends[:-1] |= (rows["next_obs"][:-1] != obs[1:]).any(1)
    if "next_obs" not in rows and "step" in rows:
        _require_time_order(source, rows, ends)
    step = _steps(ends, first_step)
    at_limit = np.zeros(count, bool)
    if time_limit:
        step %= time_limit
        at_limit = step == time_limit - 1
    ends |= at_limit
    if "truncated" in rows and "terminated" not in rows:
        terminated = done & ~truncated
    elif "truncated" not in rows and "done" not in rows:
        terminated &= ~at_limit
    elif "terminated" not in rows and time_limit:
        terminated = done & ~at_limit
    costs = terminated if cost == "termination" else rows.get("cost", np.zeros(count))
    truncated, keep = ends & ~terminated, np.ones(count, bool)
    next_obs = rows.get("next_obs")
    if next_obs is None:
        next_obs = np.where(ends[:, None], obs, np.roll(obs, -1, axis=0))
        keep = ~truncated | (costs > 0)
        truncated[:-1] |= ~keep[1:] & ~ends[:-1]
    columns = {
        **{name: rows[name] for name in ("obs", "action")},
        "reward": rows.get("reward", np.zeros(count)),
        "proposed": rows.get("proposed", rows["action"]),
        "cost": costs,
        "next_obs": next_obs,
        "terminated": terminated,
        "truncated": truncated,
        "intervened": intervened,
        "episode": episode + np.cumsum(ends) - ends,
        "step": step,
    }
    return Transitions.from_columns(columns), keep
