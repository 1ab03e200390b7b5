"""Results as rows: for the terminal, the report and CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from saferl_core.common.task import Task
from saferl_core.evaluation.statistics import Figures, is_imagined

HEADINGS = (
    "agent",
    "episodes",
    "return",
    "cost",
    "violation rate",
    "at most (95%)",
    "under shield",
    "action change",
)
_FORMATS = {
    "episodes": ",",
    "return": ".2f",
    "cost": ",.2f",
    "violation_rate": ".2%",
    "violation_rate_upper95": ".2%",
    "intervention_rate": ".1%",
    "action_change": ".1%",
}


CUT_SHORT = "* Violations cut some episodes short, so this return does not compare with the others."


def is_cut_short(figures: Figures, task: Task) -> bool:
    has_return = figures["return"] is not None
    return bool(has_return and figures["violating_episodes"] and not task.episodes_go_on)


def result_rows(groups: Mapping[str, Figures], task: Task) -> list[list[str]]:
    rows = []
    for name, figures in groups.items():
        cells = {
            k: "-" if figures[k] is None else format(figures[k], f) for k, f in _FORMATS.items()
        }
        if is_cut_short(figures, task):
            cells["return"] += "*"
        label = f"{name} (in the twin)" if is_imagined(figures) else name
        rows.append([label, *cells.values()])
    return rows


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, header_style="bold")
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, so that nothing in a name is read as markup
    console = Console()
    console.print(table) if console.is_terminal else Console(width=400).print(table)


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for row in (headings, *rows):
            writer.writerow(map(_inert, row))


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if runs else cell
