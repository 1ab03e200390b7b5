"""From any source's rows to transitions: checks, episode ends and next observations."""

import itertools
from collections.abc import Iterator

import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.parquet import Header
from saferl_core.datasets.transitions import Transitions
from saferl_core.importers.alignment import has_late_actions, late_actions_problem
from saferl_core.importers.clock import with_seconds
from saferl_core.importers.ordering import in_order
from saferl_core.importers.precision import Precision
from saferl_core.importers.source import FLAGS, VECTORS, Chunk, Options, Source, check_size
from saferl_core.importers.timing import held, resampled

_LOOKAHEAD = 2  # rows that wait for the next chunk, which decides their end and next observation


def assemble(source: Source, options: Options) -> tuple[Header, Iterator[Transitions]]:
    cost, period = options.cost, options.period
    has_cost = "cost" in source.fields or cost == "termination"
    if not has_cost and (cost == "required" or (cost == "auto" and not source.cost_is_optional)):
        other = ", or --cost optional if it is for IQL or for a task with env.limits"
        raise SaferlError(
            f"{source.path} has no cost. Add one, or use saferl import --cost termination if "
            f"ending early is the violation{other * (cost != 'required')}."
        )
    if cost == "termination" and not {"terminated", "done"} & set(source.fields):
        raise SaferlError(
            f"--cost termination needs the terminations of {source.path}. Name their column with "
            "--terminated-column."
        )
    marks_only_ends = "done" in source.fields and not {"terminated", "truncated"} & {*source.fields}
    if cost == "termination" and marks_only_ends and not options.time_limit:
        raise SaferlError(
            f"--cost termination must tell terminations from time-outs, and {source.path} marks "
            "only `done`. Add --time-limit with the length at which its episodes are cut."
        )
    if period and "step" not in source.fields:
        raise SaferlError(f"--period needs the time of each row of {source.path}: --time-column.")
    rows = with_seconds(source, source.chunks, options.day_first)
    chunks = _checked_chunks(source, held(source, rows, bool(period)) if options.hold else rows)
    first, notes = list(itertools.islice(chunks, 1)), []
    chunks = itertools.chain(first, chunks)
    if first and has_late_actions(first[0]):
        if not source.layout:
            raise SaferlError(late_actions_problem(source))
        notes.append(late_actions_problem(source))  # a machine's log may just begin at rest
    if {"episode", "step"} & set(source.fields) and not source.ordered:
        ordered = in_order(chunks, "next_obs" in source.fields, source.place_name, period)
        chunks = resampled(source, ordered.chunks, period) if period else ordered.chunks
        notes += ordered.notes
        period = ordered.period if "step" in source.mapped else period
    in_seconds = bool(period and source.clock_is_in_seconds)
    if period and not in_seconds:
        notes.append(
            f"Nothing says the clock's unit, so its steps of {period:g} were not taken as seconds. "
            "Put the unit in its name, as in time_s or time_ms, or set env.period."
        )
    notes += [f"{count:,} {kind} were dropped." for kind, count in source.dropped.items() if count]
    header = Header(
        has_reward="reward" in source.fields,
        parts=source.parts,
        action_parts=source.action_parts,
        period=period,
        period_is_in_seconds=in_seconds,
        obs_size=source.obs_size,
        action_size=source.action_size,
        has_cost=has_cost,
        action_units=source.action_units,
        assumptions=(*source.assumptions, *notes, *_assumptions(source, cost, options.time_limit)),
    )
    return header, _stream(source, chunks, cost, options.time_limit)


def _assumptions(source: Source, cost: str, time_limit: int | None) -> Iterator[str]:
    fields = set(source.fields)
    if "done" in fields and not fields & {"terminated", "truncated"}:
        yield "`done` does not tell time-outs from terminations. " + (
            f"An end before step {time_limit} was taken as a termination."
            if time_limit
            else "Each end but a violation was taken as a time-out; --time-limit tells them apart."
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


def _checked_chunks(source: Source, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    total, precision = 0, Precision(source)
    for chunk in chunks:
        check_size(source.path, total := total + len(chunk["place"]), source.obs_size)
        clean = _checked(source, chunk)
        precision.see(chunk["obs"], clean["obs"])
        yield clean
    precision.require_enough()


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
    source: Source, chunks: Iterator[Chunk], cost: str, time_limit: int | None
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
    if not waiting and source.dropped["lost steps"]:  # a file of a machine's step log
        return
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
    source: Source, rows: Chunk, episode: int, first_step: int, cost: str, time_limit: int | None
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
    if not {"terminated", "truncated"} & set(rows):
        terminated |= done & (costs > 0)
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
