"""What a data file holds, and what looks wrong with it."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from saferl_core.datasets.parquet import Header
from saferl_core.datasets.transitions import Transitions
from saferl_core.importers.mixing import entry_names

_SHOWN_COLUMNS = 100  # more would scroll the summary away


class Inspection:
    def __init__(self, header: Header, tables: Iterable[Transitions]) -> None:
        self._header = header
        self._counts: Counter[str] = Counter()
        self._returns: Counter[int] = Counter()
        actions = entry_names(header.action_parts or (("action", header.action_size),))
        entries = entry_names(header.parts or (("obs", header.obs_size),))
        self._names = ["reward", "cost", *actions, *entries]
        self._low, self._high = np.outer([1, -1], np.full(len(self._names), np.inf))
        previous: list[Transitions] = []
        for table in tables:
            self._count(table)
            self._compare_neighbours(Transitions.concatenate([*previous, table]))
            previous = [table[-1:]]

    def lines(self) -> Iterator[str]:
        counts, header, returns = self._counts, self._header, list(self._returns.values())
        yield f"task: {header.task.id if header.task else 'not recorded'}"
        yield f"rows: {counts['rows']:,}"
        ends = f"{counts['ended']:,} terminated, {counts['cut']:,} truncated"
        yield f"episodes: {len(returns):,} ({ends})"
        yield from [f"period: {header.period:.6g}"] if header.period else []
        yield f"violations: {counts['violations']:,}" if header.has_cost else "violations: unknown"
        if returns:
            extremes = f"from {min(returns):.6g} to {max(returns):.6g}"
            yield f"return: mean {np.mean(returns):.6g}, {extremes}"
            ranges = list(zip(self._names, self._low, self._high, strict=True))
            for name, low, high in ranges[:_SHOWN_COLUMNS]:
                yield f"{name}: from {low:.6g} to {high:.6g}"
            if len(ranges) > _SHOWN_COLUMNS:
                yield f"({len(ranges) - _SHOWN_COLUMNS:,} more columns)"
        yield from (f"assumed: {assumption}" for assumption in header.assumptions)
        yield from (f"suspicious: {suspicion}" for suspicion in self._suspicions())

    def _count(self, table: Transitions) -> None:
        self._counts.update(
            rows=len(table),
            violations=int(table.violated.sum()),
            ended=int(table.terminated.sum()),
            cut=int(table.truncated.sum()),
        )
        episodes, index = np.unique(table.episode, return_inverse=True)
        sums = np.bincount(index, table.reward).tolist()
        self._returns.update(dict(zip(episodes.tolist(), sums, strict=True)))
        values = np.column_stack([table.reward, table.cost, table.action, table.obs])
        self._low = np.minimum(self._low, values.min(0))
        self._high = np.maximum(self._high, values.max(0))
        entries = slice(-table.obs.shape[1], None)
        self._low[entries] = np.minimum(self._low[entries], table.next_obs.min(0))
        self._high[entries] = np.maximum(self._high[entries], table.next_obs.max(0))

    def _compare_neighbours(self, table: Transitions) -> None:
        before, after = table[:-1], table[1:]
        same_episode = before.episode == after.episode
        joined = (before.next_obs == after.obs).all(1)
        copied = joined | (before.obs == after.obs).all(1)
        self._counts.update(
            jumps=int((same_episode & (after.step == before.step + 1) & ~joined).sum()),
            gaps=int((same_episode & (after.step > before.step + 1)).sum()),
            stale=int((~same_episode & copied).sum()),
        )

    def _suspicions(self) -> Iterator[str]:
        counts = self._counts
        if self._header.has_cost and not counts["violations"]:
            yield "There is no violation, so a shield could learn nothing here."
        if counts["violations"] > counts["rows"] / 2:
            yield "Most rows are violations. Any cost above 0 counts as one."
        if self._low[1] < 0:
            yield "Some costs are negative. They count as safe."
        if counts["jumps"]:
            yield f"In {counts['jumps']:,} places next_obs is not the next obs: unmarked resets?"
        if counts["stale"]:
            yield f"{counts['stale']:,} episodes start with the previous one's end: stale copies?"
        if counts["gaps"]:
            yield f"Steps are missing in {counts['gaps']:,} places, so returns are partial."
        fixed = [
            n
            for n, same in zip(self._names, self._low == self._high, strict=True)
            if same and n != "cost"
        ]
        if fixed:
            yield f"These never change: {', '.join(fixed[:20])}."
