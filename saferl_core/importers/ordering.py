"""Putting the rows of each episode together and in time order, and finding where steps are missing.

Rows wait in a temporary file meanwhile, so a file of any size can be reordered.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from tempfile import TemporaryFile

import numpy as np
from scipy.ndimage import binary_opening

from saferl_core.importers.source import Chunk, chunk_rows

_GAP = 1.5  # usual distances between two steps, beyond which one is missing
_UNEVEN = 0.1  # of the usual distance
_OTHER, _STRETCH = 1.2, 5  # so many distances in a row, each off by this factor, are another rate
_PAUSE = 10  # long distances, beyond which resampling would invent a machine that stood still


@dataclass
class Ordered:
    chunks: Iterator[Chunk]  # `episode` is now a number, which also changes at a gap
    notes: list[str] = field(default_factory=list)
    period: float | None = None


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


def in_order(
    chunks: Iterable[Chunk], linked: bool, place_name: str, period: float | None
) -> Ordered:
    """`linked` rows hold their own next observation, so a missing step does them no harm. With a
    `period` they will be resampled."""
    labels, spool = _Labels(), TemporaryFile()  # noqa: SIM115
    episodes, times, places = [], [], []
    for chunk in chunks:
        count = len(chunk["place"])
        places.append(chunk["place"])
        episodes.append(labels.encode(chunk.pop("episode", np.zeros(count))))
        times += [chunk["step"]] if "step" in chunk else []
        names = sorted(chunk)
        layout = np.dtype([(name, chunk[name].dtype, chunk[name].shape[1:]) for name in names])
        np.rec.fromarrays([chunk[name] for name in names], layout).tofile(spool)
    if not episodes:
        return Ordered(iter(()))
    episode, time = np.concatenate(episodes), np.concatenate(times) if times else None
    episode, notes = labels.ranks()[episode], list[str]()
    if time is not None and (restarts := _restarts(episode, time)).any():
        episode = np.r_[0, np.cumsum(restarts | (np.diff(episode) != 0))]
        notes.append(f"The clock starts again in {restarts.sum():,} places, each a new episode.")
    order, said = _order(episode, time)
    cuts, notes = np.diff(episode[order]) != 0, notes + said
    distances = np.where(cuts, 0, np.diff(time[order])) if time is not None else np.zeros(0)
    if period and distances.any():
        cuts |= distances > _PAUSE * max(period, np.quantile(distances, 0.9, method="lower"))
    elif distances.any():
        cuts |= (gaps := _gaps(distances, [] if linked else notes)) & (not linked)
        period = float(distances[~cuts & ~gaps].mean())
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

    return Ordered(read(), notes, period)


def _restarts(episode: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Where time goes back between evenly paced runs, which sorting would shuffle together."""
    same, distances = np.diff(episode) == 0, np.diff(time)
    back, forward = same & (distances < 0), distances[same & (distances > 0)]
    if not 0 < back.sum() < len(forward) / 2 or same.mean() < 0.5:
        return back & False
    usual, order = np.median(forward), np.lexsort((time, episode))
    merged = np.diff(time[order])[np.diff(episode[order]) == 0]
    evenly_timed = (np.abs(np.log2(forward / usual)) < 1.1).mean() > 0.8
    too_close = [(gaps < 0.75 * usual).sum() for gaps in (merged, distances[same & ~back])]
    return back & evenly_timed & (too_close[0] > too_close[1])


def _order(episode: np.ndarray, time: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    as_given, same = np.arange(len(episode)), np.diff(episode) == 0
    runs = np.diff(np.flatnonzero(np.r_[True, ~same, True]))
    scattered = len(runs) > len(np.unique(episode))
    if time is None:
        if scattered and np.median(runs) == 1:
            return episode.argsort(kind="stable"), ["Interleaved episodes were put together."]
        note = "An episode's name comes back after others. With no step column, that is a new one."
        return as_given, [note] if scattered else []
    if not scattered and not (same & (np.diff(time) < 0)).any():
        return as_given, []
    order = np.lexsort((time, episode))
    if ((np.diff(episode[order]) == 0) & (np.diff(time[order]) == 0)).any():
        return as_given, []  # names or steps are used again, so only the file's order can tell
    return order, ["The rows were sorted by episode and step."]


def _gaps(distances: np.ndarray, notes: list[str]) -> np.ndarray:
    forward = distances[distances > 0]
    usual = float(np.percentile(forward, 50, method="lower")) if len(forward) else np.inf
    gaps = distances > (_GAP + 1e-3) * usual
    # A clock with too few digits takes a double step at even intervals, and a lost row does not.
    spacing = np.diff(np.flatnonzero(double := gaps & (distances < (1 + _GAP) * usual)))
    rhythm = np.median(spacing) if len(spacing) > 2 else np.inf
    throughout = len(spacing) > 2 and rhythm * double.sum() > 0.7 * len(forward)
    if throughout and 1 < rhythm < 20 and (np.abs(spacing - rhythm) <= 1).mean() > 0.8:
        gaps &= ~double
        notes.append("The clock is rounded, so its regular double steps were not taken as gaps.")
    if (other := _at_another_rate(distances, usual)).any():
        notes.append(
            f"Time steps are uneven: {other.sum():,} in stretches at another rate than {usual:g} "
            "were left out. --period resamples them."
        )
    if (gaps & ~other).any():
        notes.append(
            f"Steps are {usual:g} apart, but up to {distances.max():g} in "
            f"{(gaps & ~other).sum():,} places. The episodes were cut at those gaps."
        )
    taken = distances[(distances > 0) & (distances <= _GAP * usual) & ~other]
    if (np.abs(taken / usual - 1) > _UNEVEN).any():
        notes.append(
            f"Time steps are uneven, but each was taken as {usual:g}. --period resamples them."
        )
    return np.asarray(gaps | other)


def _at_another_rate(distances: np.ndarray, usual: float) -> np.ndarray:
    stretch = np.ones(_STRETCH, bool)
    slow, fast = distances > _OTHER * usual, (distances > 0) & (distances < usual / _OTHER)
    return np.asarray(binary_opening(slow, stretch) | binary_opening(fast, stretch))
