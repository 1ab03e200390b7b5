"""Putting the rows of each episode together and in time order, and finding where steps are missing.

Rows wait in a temporary file meanwhile, so a file of any size can be reordered.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from tempfile import TemporaryFile

import numpy as np

from saferl_core.datasets.importers.source import Chunk, chunk_rows

_GAP, _UNEVEN = 1.5, 0.1  # against the usual distance between two steps


@dataclass
class Ordered:
    chunks: Iterator[Chunk]  # `episode` is now a number, which also changes at a gap
    notes: list[str] = field(default_factory=list)


class _Labels:
    """Numbers for episodes' names. A row without a name belongs to the episode above it."""

    def __init__(self) -> None:
        self.numbers: dict[object, int] = {}
        self._last = 0

    def encode(self, labels: np.ndarray) -> np.ndarray:
        changes = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1]])
        numbers = []
        for label in labels[changes].tolist():
            if label not in ("", None) and label == label:  # NaN is blank too
                self._last = self.numbers.setdefault(_natural(label), len(self.numbers))
            numbers.append(self._last)
        return np.repeat(numbers, np.diff(changes, append=len(labels)))

    def ranks(self) -> np.ndarray:
        names = sorted(self.numbers, key=lambda name: (isinstance(name, str), name))
        return np.argsort([self.numbers[name] for name in names] or [0])


def _natural(label: object) -> object:
    """So that episode 2 comes before episode 10 in text too, and letter case does not matter."""
    if isinstance(label, int | float):
        return label
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    return int(text) if text.isdecimal() else text


def in_order(chunks: Iterable[Chunk], linked: bool, place_name: str) -> Ordered:
    """`linked` rows hold their own next observation, so a missing step does them no harm."""
    labels, spool = _Labels(), TemporaryFile()  # noqa: SIM115
    episodes, times, places = [], [], []
    for chunk in chunks:
        count = len(chunk["place"])
        places.append(chunk["place"])
        episodes.append(labels.encode(chunk.pop("episode", np.zeros(count))))
        times += [chunk["step"]] if "step" in chunk else []
        layout = np.dtype(
            [(name, chunk[name].dtype, chunk[name].shape[1:]) for name in sorted(chunk)]
        )
        np.rec.fromarrays([chunk[name] for name in sorted(chunk)], layout).tofile(spool)
    if not episodes:
        return Ordered(iter(()))
    episode, time = np.concatenate(episodes), np.concatenate(times) if times else None
    order, notes = _order(labels.ranks()[episode], time)
    cuts = np.diff(episode[order]) != 0
    if time is not None and not linked:
        cuts |= _gaps(np.where(cuts, 0, np.diff(time[order])), notes)
    episode = np.r_[0, np.cumsum(cuts)]

    lengths = np.bincount(episode)
    if (lengths == 1).any() and np.median(lengths) > 1:
        first = np.concatenate(places)[order[lengths[episode] == 1]].min()
        notes.append(
            f"{(lengths == 1).sum():,} episodes have one row only, the first at {place_name} "
            f"{first}. Is a name mistyped there, or is it a row of totals?"
        )

    def read() -> Iterator[Chunk]:
        with spool:
            spool.flush()
            size = chunk_rows(layout.itemsize // 4)
            for start in range(0, len(order), size):
                rows = np.memmap(spool, layout, "r")[order[start : start + size]]
                found = {name: np.array(rows[name]) for name in layout.names or ()}
                yield found | {"episode": episode[start : start + size]}

    return Ordered(read(), notes)


def _order(episode: np.ndarray, time: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    as_given, same = np.arange(len(episode)), np.diff(episode) == 0
    runs = np.diff(np.flatnonzero(np.r_[True, ~same, True]))
    scattered = len(runs) > len(np.unique(episode))
    if time is None:
        if scattered and np.median(runs) == 1:
            return episode.argsort(kind="stable"), ["Interleaved episodes were put together."]
        note = "An episode's name comes back after others. With no step column, that is a new one."
        return as_given, [note] * scattered
    if not scattered and not (same & (np.diff(time) < 0)).any():
        return as_given, []
    order = np.lexsort((time, episode))
    if ((np.diff(episode[order]) == 0) & (np.diff(time[order]) == 0)).any():
        return as_given, []  # names or steps are used again, so only the file's order can tell
    return order, ["The rows were sorted by episode and step."]


def _gaps(distances: np.ndarray, notes: list[str]) -> np.ndarray:
    forward = distances[distances > 0]
    usual = float(np.percentile(forward, 50, method="lower")) if len(forward) else np.inf
    gaps = distances > _GAP * usual
    if gaps.any():
        notes.append(
            f"Steps are {usual:g} apart, but up to {distances.max():g} in {gaps.sum():,} places. "
            "The episodes were cut at those gaps."
        )
    if len(forward) and (np.abs(forward[forward <= _GAP * usual] / usual - 1) > _UNEVEN).any():
        notes.append(
            f"Time steps are uneven, but each was taken as {usual:g}. Log at a fixed rate."
        )
    return gaps
