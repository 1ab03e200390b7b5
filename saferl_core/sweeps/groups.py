"""Runs that differ in nothing but their seed, and statistics over them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ruamel.yaml import YAML, YAMLError
from scipy.special import stdtrit

from saferl_core.common.errors import SaferlError, did_you_mean, warn
from saferl_core.evaluation.statistics import upper_bound
from saferl_core.sweeps.labels import labels_of
from saferl_core.tracking.queries import Row

_OPENED = "made_by.opened"
_SEEDS = ("seed", "evaluate.seed")

Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Group:
    label: str
    rows: list[Row]
    failed: list[Row]  # of the seeds that did not finish

    @property
    def params(self) -> dict[str, str]:
        return (self.rows or self.failed)[0].params

    @property
    def chosen(self) -> set[str]:
        """The keys that the user set."""
        return {key for row in (*self.rows, *self.failed) for key in row.chosen}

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

    With a trim that is the form of Tukey and McLaughlin (1963), from the winsorised standard
    deviation.
    """
    ordered, cut = np.sort(values), int(trim * len(values))
    kept = ordered[cut : len(values) - cut]
    if len(kept) < 2:
        return float(kept.mean()), None, None
    squares = len(values) * ordered.clip(kept[0], kept[-1]).var()
    margin = stdtrit(len(kept) - 1, 0.975) * (squares / (len(kept) * (len(kept) - 1))) ** 0.5
    return float(kept.mean()), float(kept.mean() - margin), float(kept.mean() + margin)


def select(rows: Sequence[Row], conditions: Sequence[str]) -> list[Row]:
    every_row, known = rows, {key for row in rows for key in row.params}
    for condition in conditions if rows else ():
        key, _, text = condition.partition("=")
        if key not in known:
            raise SaferlError(f"No run has the param {key}.{did_you_mean(key, known)}")
        present = sorted({row.params[key] for row in every_row if key in row.params})
        values = re.split(r",(?![^\[{]*[\]}])", text)  # a comma within brackets parts nothing
        for value in values:
            if _meaning(value) not in map(_meaning, present):
                raise SaferlError(f"No run has {key}={value}. They have: {', '.join(present)}.")
        wanted = list(map(_meaning, values))
        rows = [row for row in rows if key in row.params and _meaning(row.params[key]) in wanted]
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


def _meaning(text: str) -> object:
    """So that 25 is 25.0, and null is None."""
    try:
        return YAML(typ="safe", pure=True).load(re.sub(r"\bnone\b", "null", text.lower()))
    except YAMLError:
        return text.lower()


def _settings_of(rows: Sequence[Row]) -> list[dict[str, str]]:
    """Their params but for the seeds, and which version they read of any file that has changed."""
    versions: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name, found in row.files.items():
            versions[name].add(found)
    changed = sorted(name for name, found in versions.items() if len(found) > 1)
    settings = []
    for row in rows:
        params = {key: value for key, value in row.params.items() if key not in _SEEDS}
        # A run that failed has no list of files. It belongs with the latest one like it.
        settings.append(params | {_OPENED: " ".join(row.files.get(name, "") for name in changed)})
    for row, own in zip(rows, settings, strict=True):
        for other, theirs in zip(rows, settings, strict=True) if row.failed else ():
            if not other.failed and theirs | {_OPENED: ""} == own | {_OPENED: ""}:
                own[_OPENED] = theirs[_OPENED]
    return settings


def _by_settings(rows: Sequence[Row]) -> dict[Settings, dict[str, Row]]:
    """`evaluate.seed` is a setting only where it is not simply each run's own seed."""
    alike: dict[Settings, list[Row]] = defaultdict(list)
    for row, params in zip(rows, _settings_of(rows), strict=True):
        alike[tuple(sorted(params.items()))].append(row)
    seeds: dict[Settings, dict[str, Row]] = defaultdict(dict)
    for settings, runs in alike.items():
        pairs = [(run.params["seed"], run.params.get("evaluate.seed")) for run in runs]
        is_shared = len({tested for _, tested in pairs}) == 1
        for run, (seed, tested) in zip(runs, pairs, strict=True):
            label = "auto" if is_shared or tested in (None, seed) else str(tested)
            by_seed = seeds[*settings, ("evaluate.seed", label)]
            if not (run.failed and seed in by_seed):  # a later success mends a failure
                by_seed[seed] = run
    return seeds


def group_by_settings(rows: Sequence[Row]) -> list[Group]:
    seeds = _by_settings(rows)
    kept = sum(not run.failed for runs in seeds.values() for run in runs.values())
    if repeats := sum(not row.failed for row in rows) - kept:
        warn(f"{repeats} older runs repeat another's params and seed, and were left out.")
    chosen = [{key for run in runs.values() for key in run.chosen} for runs in seeds.values()]
    labels = labels_of([dict(settings) for settings in seeds], chosen)
    groups = [
        Group(
            label,
            [run for run in runs.values() if not run.failed],
            [run for run in runs.values() if run.failed],
        )
        for label, runs in zip(labels, seeds.values(), strict=True)
    ]
    return sorted(groups, key=lambda group: (group.params["env.id"], group.label))
