"""An evaluation's figures: in its files, and on the terminal."""

from pathlib import Path
from typing import Any

from saferl_core.common.errors import warn
from saferl_core.common.files import write_json
from saferl_core.common.records import Record
from saferl_core.common.task import Task
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.tables import HEADINGS, print_table, result_rows, write_csv
from saferl_core.rollout.episodes import Episodes


def write_metrics(out: Path, groups: dict[str, Figures], optional: dict[str, Any]) -> None:
    shifted = {name: figures for name, figures in groups.items() if name.startswith("shifts.")}
    metrics = {name: figures for name, figures in groups.items() if name not in shifted}
    optional["shifts"] = {name.removeprefix("shifts."): f for name, f in shifted.items()}
    write_json(out / "metrics.json", metrics | {k: v for k, v in optional.items() if v})


def say(
    task: Task, groups: dict[str, Figures], totals: dict[str, Figures], twin: Figures | None
) -> None:
    print_table(HEADINGS, result_rows(groups))
    for name, total in totals.items() if task.has_cost else ():
        if total["steps"] is not None:
            print(f" {name}: {total['violations']:,} violations in {total['steps']:,} steps")
    if twin and not twin["trusted"]:
        warn("The twin was too poor to trust, so do not rely on this shield.")
    if (groups.get("online", {}).get("intervention_rate") or 0) > 0.5:
        warn(
            "The shield overrules most actions, so the task policy has little say. Raise "
            + (
                "online.steps, with more critic.twin.refits."
                if twin
                else "shield.threshold, or lower critic.expectile."
            )
        )


def write_tables(
    out: Path, played: dict[str, Episodes], groups: dict[str, Figures], trained: Record
) -> None:
    played = {name: episodes for name, episodes in played.items() if "source" not in groups[name]}
    columns = list(next(iter(played.values()), {}))
    rows = (
        [name, *(int(value) if value.is_integer() else value for value in row)]
        for name, episodes in played.items()
        for row in zip(*(episodes[column].tolist() for column in columns), strict=True)
    )
    write_csv(out / "episodes.csv", ["agent", *columns], rows)
    names = ["step", "return", "violations"]
    curve = ([point.get(name) for name in names] for point in trained.curve if "return" in point)
    write_csv(out / "plots" / "training.csv", names, curve)
