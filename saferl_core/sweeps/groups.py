"""Runs that differ in nothing but their seed, and statistics over them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from saferl_core.common.errors import SaferlError, nearest, warn
from saferl_core.evaluation.statistics import upper_bound
from saferl_core.sweeps.labels import labels_of
from saferl_core.tracking.queries import Row

_SEEDS = ("seed", "evaluate.seed")

Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Group:
    label: str
    rows: list[Row]

    def values(self, metric: str) -> np.ndarray:
        return np.array([row.metrics[metric] for row in self.rows if metric in row.metrics])

    def pooled_violations(self, agent: str) -> tuple[float, float] | None:
        """The rate over all seeds' episodes, and its exact bound for these very agents."""
        failed = self.values(f"{agent}.violating_episodes")
        episodes = self.values(f"{agent}.episodes")
        if not len(failed):
            return None
        distinct = self.values(f"{agent}.distinct_episodes")  # which earlier releases did not count
        counted = np.maximum(distinct, failed) if len(distinct) == len(failed) else episodes
        return failed.sum() / episodes.sum(), upper_bound(int(failed.sum()), int(counted.sum()))


def interval(values: np.ndarray, trim: float = 0.0) -> tuple[float, float | None, float | None]:
    """The mean over seeds, less this share at each end, and its 95% interval by Student's t.

    With a trim that is the form of Tukey and McLaughlin (1963), from the winsorised deviation.
    """
    ordered, cut = np.sort(values), int(trim * len(values))
    kept = ordered[cut : len(values) - cut]
    if len(kept) < 2:
        return float(kept.mean()), None, None
    squares = len(values) * ordered.clip(kept[0], kept[-1]).var()
    margin = stdtrit(len(kept) - 1, 0.975) * (squares / (len(kept) * (len(kept) - 1))) ** 0.5
    return float(kept.mean()), float(kept.mean() - margin), float(kept.mean() + margin)


def select(rows: Sequence[Row], conditions: Sequence[str]) -> list[Row]:
    known = {key for row in rows for key in row.params}
    for condition in conditions if rows else ():
        key, _, values = condition.partition("=")
        if key not in known:
            raise SaferlError(f"No run has the param {key}. Did you mean {nearest(key, known)}?")
        wanted = values.lower().split(",")
        rows = [row for row in rows if row.params.get(key, "").lower() in wanted]
    if not rows:
        raise SaferlError(
            "No finished run matches. Run dvc repro or saferl sweep, or loosen --where."
        )
    if len({row.params["env.violation_ends_episode"] for row in rows}) > 1:
        raise SaferlError(
            "In some of these runs a violation ends the episode and in others it does not, so "
            "their figures do not compare. Add --where env.violation_ends_episode=true."
        )
    return list(rows)


def _by_settings(rows: Sequence[Row]) -> dict[Settings, dict[str, Row]]:
    """`evaluate.seed` is a setting only where it is not simply each run's own seed."""
    alike: dict[Settings, list[Row]] = defaultdict(list)
    for row in rows:
        alike[tuple(sorted(item for item in row.params.items() if item[0] not in _SEEDS))].append(
            row
        )
    seeds: dict[Settings, dict[str, Row]] = defaultdict(dict)
    for settings, runs in alike.items():
        pairs = [(run.params["seed"], run.params.get("evaluate.seed")) for run in runs]
        is_shared = len({tested for _, tested in pairs}) == 1
        for run, (seed, tested) in zip(runs, pairs, strict=True):
            label = "auto" if is_shared or tested in (None, seed) else str(tested)
            seeds[*settings, ("evaluate.seed", label)][seed] = run
    return seeds


def group_by_settings(rows: Sequence[Row]) -> list[Group]:
    seeds = _by_settings(rows)
    if repeats := len(rows) - sum(map(len, seeds.values())):
        warn(f"{repeats} older runs repeat another's params and seed, and were left out.")
    chosen = {key for row in rows for key in row.chosen}
    labels = labels_of([dict(settings) for settings in seeds], chosen)
    groups = [
        Group(it, list(runs.values())) for it, runs in zip(labels, seeds.values(), strict=True)
    ]
    return sorted(groups, key=lambda group: (group.rows[0].params["env.id"], group.label))
