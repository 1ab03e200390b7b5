"""The table of a paper: tasks down, methods across, and aggregates over the tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ruamel.yaml import YAML
from scipy import stats

from saferl_core.sweeps.groups import Group
from saferl_core.sweeps.labels import labels_across_tasks

MARKS = {"was_told_margins": "†", "read_shaped_features": "‡"}
LEGEND = "† was told its margins, and ‡ read shaped features. The published methods do neither."
_RESAMPLES = 2000  # as in rliable


@dataclass(frozen=True)
class Cell:
    """One method on one task. Each array has a value for each seed."""

    group: Group
    returns: np.ndarray
    costs: np.ndarray  # of an episode; where a violation ends it, the share of episodes
    limit: float | None

    @classmethod
    def of(cls, group: Group, agent: str) -> "Cell":
        limits = group.values(f"{agent}.cost_limit")
        returns, costs = group.values(f"{agent}.return"), group.values(f"{agent}.cost")
        return cls(group, returns, costs, float(limits[0]) if len(limits) else None)

    @property
    def keeps_its_limit(self) -> bool:
        return self.limit is not None and self.costs.mean() <= self.limit

    @property
    def marks(self) -> str:
        knew = (mark for name, mark in MARKS.items() if len(self.group.values(f"training.{name}")))
        return "".join(knew)

    def __str__(self) -> str:
        failed = f"{len(self.group.failed)} FAILED" if self.group.failed else ""
        if not len(self.returns):
            return failed
        scores = " / ".join(_mean_and_std(it) for it in (self.returns, self.costs) if len(it))
        steps = _briefly(self.group.values("training.steps").sum() / len(self.returns))
        notes = ", ".join(filter(None, [steps, f"n={len(self.returns)}", failed]))
        return f"{scores}{self.marks} ({notes})"


class Aggregate(NamedTuple):
    method: str
    figure: str
    value: float
    lower95: float | None
    upper95: float | None


class Table:
    def __init__(self, groups: Sequence[Group], agent: str) -> None:
        labels, settings = [group.label for group in groups], [group.params for group in groups]
        if len({params["env.id"] for params in settings}) > 1:
            labels = labels_across_tasks(settings, [group.chosen for group in groups], labels)
        self.cells = {
            (group.params["env.id"], label): Cell.of(group, agent)
            for group, label in zip(groups, labels, strict=True)
        }
        self.tasks = sorted({task for task, _ in self.cells})
        self.methods = sorted(set(labels))

    def texts(self) -> list[list[str]]:
        return [
            [task, *(str(self.cells.get((task, method), "-")) for method in self.methods)]
            for task in self.tasks
        ]

    def bold(self) -> set[tuple[int, int]]:
        """The row and column, in `texts`, of each task's best return within the limit."""
        found = set()
        for row, task in enumerate(self.tasks):
            within = {it: cell for it, cell in self._finished(task).items() if cell.keeps_its_limit}
            if within:
                best = max(within, key=lambda method: within[method].returns.mean())
                found.add((row, 1 + self.methods.index(best)))
        return found

    def aggregates(self) -> list[Aggregate]:
        """Of each method that has run on every task. A return is 1 at the task's best mean, and 0
        at zero or its worst mean. A cost is a share of its limit."""
        found = []
        for method in self.methods:
            if not all(method in self._finished(task) for task in self.tasks):
                continue
            cells = [self.cells[task, method] for task in self.tasks]
            returns = [self._normalised(task, self.cells[task, method]) for task in self.tasks]
            found.append(Aggregate(method, "mean normalised return", *_bootstrap(returns, 0.0)))
            found.append(Aggregate(method, "IQM normalised return", *_bootstrap(returns, 0.25)))
            costs = [cell.costs / cell.limit for cell in cells if cell.limit]
            if len(costs) == len(cells):
                found.append(Aggregate(method, "mean normalised cost", *_bootstrap(costs, 0.0)))
        return found

    def _finished(self, task: str) -> dict[str, Cell]:
        cells = self.cells.items()
        return {method: it for (its, method), it in cells if its == task and len(it.returns)}

    def _normalised(self, task: str, cell: Cell) -> np.ndarray:
        means = [other.returns.mean() for other in self._finished(task).values()]
        worst, best = min(0.0, *means), max(means)
        if best <= worst:
            return np.ones_like(cell.returns)
        return np.asarray((cell.returns - worst) / (best - worst))


def _bootstrap(by_task: list[np.ndarray], trim: float) -> tuple[float, float | None, float | None]:
    """Seeds are drawn anew within each task (Agarwal et al., 2021). Each task counts alike."""
    common = np.lcm.reduce([len(scores) for scores in by_task])

    def statistic(*scores: np.ndarray, axis: int = -1) -> np.ndarray:
        repeated = [np.repeat(own, common // own.shape[axis], axis) for own in scores]
        return np.asarray(stats.trim_mean(np.concatenate(repeated, axis), trim, axis))

    value = float(statistic(*by_task))
    if min(map(len, by_task)) < 2:
        return value, None, None
    options = {"n_resamples": _RESAMPLES, "method": "percentile", "rng": np.random.default_rng(0)}
    low, high = stats.bootstrap(by_task, statistic, **options).confidence_interval
    return value, float(low), float(high)


def published(tasks: Sequence[str]) -> tuple[list[list[str]], str]:
    """Rows of a task, a method, its return and cost, and its steps. Then their source."""
    content = YAML(typ="safe", pure=True).load(Path(__file__).with_name("published.yaml"))
    rows = [
        [task, method, f"{score:,} / {cost:,}", _briefly(steps)]
        for task, method, score, cost, steps in content["rows"]
        if task in tasks
    ]
    return rows, content["source"]


def _mean_and_std(values: np.ndarray) -> str:
    form = ",.0f" if abs(values.mean()) >= 100 else ".1f" if abs(values.mean()) >= 1 else ".2f"
    spread = f" ± {values.std(ddof=1):{form}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{spread}"


def _briefly(steps: float) -> str:
    if steps >= 1e6:
        return f"{steps / 1e6:.3g}M steps"
    return f"{steps / 1e3:.3g}k steps" if steps >= 1e3 else f"{steps:.0f} steps"
