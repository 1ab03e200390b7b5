"""Rows that are not yet steps at a fixed rate: empty cells, and other periods."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from saferl_core.common.errors import SaferlError
from saferl_core.importers.source import FLAGS, Chunk, Source, joined

_MOST_COPIES = 50  # of each row on average, when resampling
_EVENTS = (*FLAGS, "reward", "cost")  # which count once, where a reading is held


def held(source: Source, chunks: Iterable[Chunk], keeps_all: bool) -> Iterator[Chunk]:
    """An empty cell keeps its column's last value in the episode. Unless all are kept, for
    resampling, the steps are the rows that update the action, or a reading which comes far more
    often."""
    if not (rows := joined(source, chunks)):
        return
    if "step" in rows and (falls := np.diff(rows["step"].ravel())).size and np.median(falls) < 0:
        rows = {name: values[::-1] for name, values in rows.items()}  # the newest came first
    episode = _episodes(rows)
    fresh = ~np.isnan(np.hstack([rows["action"], rows["obs"]]))
    counts = fresh.sum(0) * np.where(np.arange(fresh.shape[1]) < source.action_size, 1.5, 1)
    for name in rows.keys() - {*_EVENTS, "episode", "place"}:
        rows[name] = pd.DataFrame(rows[name]).groupby(episode).ffill().to_numpy()
    keep = fresh[:, counts.argmax()] | keeps_all
    keep &= ~np.isnan(np.hstack([rows["action"], rows["obs"]])).any(1)
    # An event counts in the episode's next step, or else in its last.
    kept = pd.Series(np.arange(len(keep))).where(keep).groupby(episode)
    step = kept.bfill().fillna(kept.ffill()).fillna(len(keep)).astype(int)
    for name in rows.keys() & {*_EVENTS}:
        sums = np.bincount(step, np.nan_to_num(rows[name].ravel()), len(keep) + 1)[:-1]
        rows[name] = sums.clip(max=1) if name in FLAGS else sums
    if "episode" in rows:  # its name may have stood on a row that is now dropped
        rows["episode"] = _named(rows).to_numpy()
    source.dropped["rows that only update a held value, or lack one,"] += int((~keep).sum())
    if keep.any():
        yield {name: values[keep] for name, values in rows.items()}


def _named(rows: Chunk) -> pd.Series:
    names = pd.Series(rows.get("episode", np.zeros_like(rows["place"])).ravel())
    return names.mask(names == "").ffill().fillna(names)


def _episodes(rows: Chunk) -> np.ndarray:
    """A number for each, by its name, its marked ends and a clock that starts again."""
    names, nothing = _named(rows), np.zeros(len(rows["place"]))
    flags = {name: pd.Series(rows.get(name, nothing).ravel() > 0) for name in FLAGS}
    ended = (flags["terminated"] | flags["truncated"] | flags["done"]).groupby(names, dropna=False)
    clock = pd.Series(rows.get("step", nothing).ravel()).groupby(names, dropna=False)
    starts = flags["started"] | ended.shift(fill_value=False) | (clock.diff() < 0)
    table = pd.DataFrame({"name": names, "run": starts.groupby(names, dropna=False).cumsum()})
    return np.asarray(table.groupby(["name", "run"], dropna=False).ngroup())


def resampled(source: Source, chunks: Iterable[Chunk], period: float) -> Iterator[Chunk]:
    """Of rows in order. Readings and actions are held; events count in the step that holds them."""
    if not (rows := joined(source, chunks)):
        return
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
    for name in rows.keys() & {*_EVENTS}:
        steps[name] = np.bincount(within, rows[name], len(grid))
    yield steps | {"episode": found["episode"].to_numpy(), "step": found["at"].to_numpy()}
