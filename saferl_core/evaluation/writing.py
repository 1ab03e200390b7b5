"""An evaluation's figures: in its files, and on the terminal."""

from pathlib import Path

from saferl_core.common.records import Record
from saferl_core.common.task import Task
from saferl_core.datasets.parquet import Header, write_transitions
from saferl_core.evaluation.playing import Played
from saferl_core.evaluation.statistics import Figures, is_imagined
from saferl_core.evaluation.tables import (
    CUT_SHORT,
    HEADINGS,
    is_cut_short,
    print_table,
    result_rows,
    write_csv,
)
from saferl_core.rollout.episodes import FINGERPRINT

_SHIFT = "shifts."
_SUMMARY = {"online": ("return", "cost", "violation_rate"), "total": ("violations",)}


def nested(groups: dict[str, Figures]) -> Figures:
    """As metrics.json has them."""
    shifts = {name.removeprefix(_SHIFT): f for name, f in groups.items() if name.startswith(_SHIFT)}
    others = {name: figures for name, figures in groups.items() if not name.startswith(_SHIFT)}
    return others | ({"shifts": shifts} if shifts else {})


def summary_of(metrics: Figures) -> Figures:
    """What DVC shows, which must fit a terminal."""
    return {
        group: {name: metrics[group][name] for name in names}
        for group, names in _SUMMARY.items()
        if group in metrics
    }


def say(task: Task, groups: dict[str, Figures], totals: dict[str, Figures]) -> None:
    print_table(HEADINGS, result_rows(groups, task))
    if any(is_cut_short(figures, task) for figures in groups.values()):
        print(f" {CUT_SHORT}")
    for name, total in totals.items() if task.has_cost else ():
        if total["steps"] is not None:
            print(f" {name}: {total['violations']:,} violations in {total['steps']:,} steps")


def write_tables(
    out: Path, task: Task, played: dict[str, Played], groups: dict[str, Figures], trained: Record
) -> None:
    played = {name: result for name, result in played.items() if not is_imagined(groups[name])}
    tables = {name: result.episodes for name, result in played.items()}
    columns = [name for name in next(iter(tables.values()), {}) if name not in FINGERPRINT]
    rows = (
        [name, *(int(value) if value.is_integer() else value for value in row)]
        for name, episodes in tables.items()
        for row in zip(*(episodes[column].tolist() for column in columns), strict=True)
    )
    write_csv(out / "episodes.csv", ["agent", *columns], rows)
    for name, result in played.items():
        if result.first_steps is not None:
            write_transitions(
                out / "traces" / f"{name}.parquet", Header.of(task), [result.first_steps]
            )
    names = ["step", "return", "violations", "cost"]
    curve = ([point.get(name) for name in names] for point in trained.curve if "return" in point)
    write_csv(out / "plots" / "training.csv", names, curve)
