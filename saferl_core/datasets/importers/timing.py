"""Rows that are not yet steps at a fixed rate: dates, empty cells, and other periods."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.importers.source import FLAGS, Chunk, Source

_LONG = 12 * 3600  # seconds: two readings of a date agree if they differ only in longer gaps
_MOST_COPIES = 50  # of each row on average, when resampling


def joined(chunks: Iterable[Chunk]) -> Chunk:
    chunks = list(chunks)
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def with_seconds(source: Source, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A column of dates is read whole, as any one of them may tell days from months."""
    for chunk in chunks:
        if "step" in chunk and chunk["step"].dtype.kind == "U":
            chunk = joined([chunk, *chunks])
            chunk["step"] = _seconds(source, pd.Series(chunk["step"].ravel(), chunk["place"]))
        yield chunk


def _seconds(source: Source, text: pd.Series) -> np.ndarray:
    def problem(row: int, what: str) -> SaferlError:
        place = f"{source.path}, {source.place_name} {text.index[row]}"
        return SaferlError(f"{place}: {text.iloc[row]!r:.40} {what}. Write 2024-05-31 08:00:00.")

    text, readings = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True), []
    ways = [{"dayfirst": True}] + [{"dayfirst": False}] * (not text[:1].str.match(r"\d+\.").any())
    for way in [{"format": "ISO8601"}] if text[:1].str.match(r"\d{4}[-/.]\d").any() else ways:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on its guess
            times = pd.to_datetime(text, errors="coerce", utc=True, **way)
        readings.append((times - times.min()).dt.total_seconds().to_numpy())
    whole = [seconds for seconds in readings if np.isfinite(seconds).all()]
    if not whole:
        raise problem(max(int(np.isnan(seconds).argmax()) for seconds in readings), "is not a date")
    first, last = (np.diff(seconds).clip(-_LONG, _LONG) for seconds in (whole[0], whole[-1]))
    for row in np.flatnonzero(~np.isclose(first, last)).tolist():
        raise problem(row + 1, "may have the day or the month first")
    return np.asarray(whole[0])


def held(source: Source, chunks: Iterable[Chunk], keeps_all: bool) -> Iterator[Chunk]:
    """An empty cell keeps its column's last value. Unless all are kept, for resampling, the steps
    are the rows that update the action, or a reading which comes far more often."""
    rows = joined(chunks)
    fresh = ~np.isnan(np.hstack([rows["action"], rows["obs"]]))
    counts = fresh.sum(0) * np.where(np.arange(fresh.shape[1]) < source.action_size, 1.5, 1)
    keep = fresh[:, counts.argmax()] | keeps_all
    for name in (name for name, values in rows.items() if values.dtype.kind == "f"):
        table = pd.DataFrame(rows[name])
        is_event = name in (*FLAGS, "reward", "cost")  # which counts in the next step, and once
        sums = table.fillna(0).cumsum()[keep] if is_event else table
        table = sums.diff().fillna(sums).reindex(table.index) if is_event else table.ffill()
        rows[name] = table.to_numpy()
    keep &= ~np.isnan(np.hstack([rows["action"], rows["obs"]])).any(1)
    source.dropped["rows that only update a held value"] += int((~keep).sum())
    yield {name: values[keep] for name, values in rows.items()}


def resampled(source: Source, chunks: Iterable[Chunk], period: float) -> Iterator[Chunk]:
    """Of rows in order. Readings and actions are held; events count in the step that holds them."""
    rows = joined(chunks)
    ended = sum(rows.get(name, 0 * rows["step"]) for name in ("terminated", "truncated", "done"))
    episode = rows["episode"] + np.cumsum(ended > 0) - (ended > 0)
    elapsed = rows["step"] - pd.Series(rows["step"]).groupby(episode).transform("first").to_numpy()
    table = pd.DataFrame({"episode": episode, "at": elapsed / period - 1e-6}).reset_index()
    counts = (table.groupby("episode")["at"].max() + 2e-6).astype(int) + 1
    if counts.sum() > _MOST_COPIES * len(table):
        raise SaferlError(
            f"--period {period:g} is far shorter than the steps of {source.path}. "
            "Give it in the time column's unit."
        )
    grid = pd.DataFrame({"episode": counts.index.repeat(counts)})
    grid["at"] = grid.groupby("episode").cumcount().astype(float)
    by_time = (part.sort_values("at", kind="stable") for part in (grid, table))
    found = pd.merge_asof(*by_time, on="at", by="episode").sort_values(["episode", "at"])
    steps = {name: values[found["index"]] for name, values in rows.items() if name != "next_obs"}
    within = (counts.cumsum() - counts)[episode].to_numpy() + (table["at"] + 2e-6).astype(int)
    for name in {*FLAGS, "reward", "cost"} & set(rows):
        steps[name] = np.bincount(within, rows[name], len(grid))
    yield steps | {"episode": found["episode"].to_numpy(), "step": found["at"].to_numpy()}
