"""Logs with named columns, as every kind of table holds them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from saferl_core.common.errors import SaferlError
from saferl_core.importers import source
from saferl_core.importers.source import (
    VECTORS,
    Chunk,
    MissingColumnError,
    Options,
    Source,
    field_named,
    plain,
)

_CLOCK = r"time(stamp)?([mun]?s|sec|seconds)?"  # the one column that has a role without a flag
_FLAG_OF = {
    "episode": "--episode",
    "reward": "--reward-column",
    "cost": "--cost-column",
    "terminated": "--terminated-column",
    "done": "--terminated-column",
}
_MOST_COMMAS = 20  # in one name


class Columns:
    """Which of a file's columns hold each of our fields."""

    def __init__(self, path: Path, names: Sequence[str], options: Options) -> None:
        source.check_size(path, 1, len(names))
        self.path, self.names = path, [name.strip() for name in names]
        self._tags, self._places = set(map(plain, options.tags)), defaultdict(list)
        for at, name in enumerate(self.names):
            self._places[plain(name)].append(at)
        self.copies: dict[int, int] = {}  # a second column of the same name, which must agree
        mapped = {field: list(self._rejoined(own)) for field, own in options.mapped.items()}
        if options.partial:
            mapped = {f: [n for n in own if plain(n) in self._places] for f, own in mapped.items()}
        self.mapped = {field: own for field, own in mapped.items() if own}
        numbered: dict[str, dict[int, int]] = defaultdict(dict)
        for field, own in self.mapped.items():
            numbered[field] = dict(enumerate(map(self._position, own)))
        taken = set(self.copies).union(*(positions.values() for positions in numbered.values()))
        # Next observations under our names need not be those of the user's columns.
        spoken_for = {*mapped, *({"obs": "next_obs", "action": "proposed"}.get(n) for n in mapped)}
        if {"obs", "action"} & {*options.mapped}:  # the logger's names need not mean ours
            spoken_for |= {*source.FLAGS, "reward", "cost", "episode", "step"}
        self.ignored, self._widths = list[str](), dict[int, int]()
        for at, name in ((at, name) for at, name in enumerate(self.names) if at not in taken):
            named = re.fullmatch(r"(obs|next_obs|action|proposed)\.(\D.*)", name)
            match = named or re.fullmatch(r"(.*?)(\d+)\W*", name)
            field = field_named(match[1] if match else name) or ""
            if not field or field in spoken_for or (match and field not in VECTORS):
                self.ignored.append(name)
                continue
            number = len(numbered[field]) if named else int(match[2]) if match else 0
            if numbered[field].setdefault(number, at) != at:
                raise SaferlError(f"{path} has the column {name!r} twice. Remove or rename one.")
            if named:
                self.mapped.setdefault(field, []).append(named[2])
        if not options.partial:
            source.require_fields(path, numbered, names)
        for field, found in numbered.items():
            first = min(min(found), 1)
            for gap in sorted(set(range(first, first + len(found))) - set(found)):
                raise SaferlError(f"{path} has no column {field}_{gap}. Number them without gaps.")
        self.layout = {field: [at[n] for n in sorted(at)] for field, at in numbered.items()}
        clocks = [name for name in self.ignored if re.fullmatch(_CLOCK, plain(name))]
        self.maybe_clock = [self.names.index(name) for name in clocks if "step" not in numbered][:1]
        self._notes: list[str] = []

    def has_a_wanted_tag(self, tags: pd.Series) -> np.ndarray:
        wanted = [tag for tag in tags.unique() if plain(str(tag)) in self._tags]
        return np.asarray(tags.isin(wanted))

    def read(self, column: Callable[[int, str], np.ndarray]) -> Chunk:
        if self.maybe_clock:
            self._try_as_the_clock(self.maybe_clock.pop(), column)
        chunk = {}
        for field, positions in self.layout.items():
            values = {at: column(at, field) for at in positions}
            self._widths.update((at, array.size // len(array)) for at, array in values.items())
            for copy, at in self.copies.items():
                if at in values and not np.array_equal(column(copy, field), values[at]):
                    twice = f"2 columns named {self.names[at]!r}"
                    raise SaferlError(f"{self.path} has {twice} that differ. Rename one.")
            chunk[field] = np.column_stack([values[at] for at in positions])
        return chunk

    def source(self, chunks: Iterator[Chunk], place_name: str) -> Source:
        """A cell may hold a vector, so the first rows tell the sizes."""
        first, sizes, parts = list(itertools.islice(chunks, 1)), [], []
        for field in ("obs", "action"):
            widths = [self._widths.get(at, 1) for at in self.layout.get(field, ())]
            names = [name for name in self.mapped.get(field, ()) if not name.isdecimal()]
            sizes.append(sum(widths))
            parts.append(
                tuple(zip(names, widths, strict=True) if len(names) == len(widths) else ())
            )
        chunks = itertools.chain(first, chunks)
        made = Source(self.path, [*self.layout], sizes[0], sizes[1], chunks, place_name)
        made.assumptions = [*source.ignored_note(self.ignored), *self._notes]
        for name in self.ignored:
            if (flag := _FLAG_OF.get(role := field_named(name) or "")) and role not in self.layout:
                made.assumptions.append(f"{name!r} was not asked for. To use it, add {flag}.")
        made.mapped, made.layout = self.mapped, self.layout
        made.parts, made.action_parts = parts
        return made

    def _try_as_the_clock(self, at: int, column: Callable[[int, str], np.ndarray]) -> None:
        name = self.names[at]
        try:
            fault = "" if _rises(column(at, "step")) else "it does not rise"
        except SaferlError:
            fault = "it does not hold times"
        if fault:
            self._notes.append(f"{name!r} was not taken as the clock, since {fault}.")
        else:
            self._notes.append(f"{name!r} rises, so it was taken as the clock.")
            self.layout["step"], self.mapped["step"] = [at], [name]
            self.ignored.remove(name)

    def _rejoined(self, pieces: list[str]) -> Iterator[str]:
        """A list of names was cut at each comma, though a name may hold one."""
        with_commas = {plain(name): name for name in self.names if "," in name}
        while pieces and with_commas:
            counts = range(2, min(len(pieces), _MOST_COMMAS) + 1)
            joined = {n: plain("".join(pieces[:n])) for n in counts}
            count = max((n for n, name in joined.items() if name in with_commas), default=1)
            yield with_commas[joined[count]] if count > 1 else pieces[0]
            pieces = pieces[count:]
        yield from pieces

    def _position(self, wanted: str) -> int:
        """An exact name wins, so that `x` and `X` can be told apart."""
        alike = self._places.get(plain(wanted), [])
        found = [at for at in alike if self.names[at] == wanted] or alike
        if not found:
            listed = source.listed(self.names)
            raise MissingColumnError(
                f"{self.path} has no columns named {wanted!r}. It has: {listed}."
            )
        self.copies.update(dict.fromkeys(found[1:], found[0]))
        return found[0]


def _rises(clock: np.ndarray) -> bool:
    """Between most rows. Text need only change, as its order is not that of its times."""
    if clock.dtype.kind == "U":
        is_time = pd.Series(clock.ravel()).str.contains(r"\d[-:/.]\d").all()
        return bool(is_time and 2 * (clock[1:] != clock[:-1]).sum() >= len(clock))
    return bool(clock.size == len(clock) and (np.diff(clock.ravel()) > 0).sum() > 0.6 * len(clock))
