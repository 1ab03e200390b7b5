"""`saferl compare`: finished runs across seeds, as the tables and figures of a paper."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.evaluation.tables import print_table, write_csv
from saferl_core.sweeps import figures
from saferl_core.sweeps.groups import Group, group_by_settings, interval, select
from saferl_core.tracking.queries import results_of

# Each figure's name in the CSV file, with its heading and format elsewhere.
_COLUMNS = {
    "seeds": ("seeds", "d"),
    "return": ("return", ".2f"),
    "iqm": ("IQM", ".2f"),
    "cost": ("cost", ",.2f"),
    "cost_limit": ("its limit", "g"),
    "normalized_return": ("normalised return", ".2f"),
    "normalized_cost": ("normalised cost", ".2f"),
    "violation_rate": ("violation rate", ".2%"),
    "violation_rate_upper95": ("at most (95%)", ".2%"),
    "training_violations": ("training violations", ",.1f"),
    "offline_violations": ("offline violations", ",.0f"),
    "total_violations": ("violations in all", ",.1f"),
    "stress_violation_rate": ("stress", ".2%"),
}
_TOTALS = {"training": "training", "offline": "offline_data", "total": "total"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}

Row = dict[str, Any]


def compare(conditions: Sequence[str], agent: str, out: Path) -> None:
    results = results_of(Workspace.here())
    runs = [
        r for r in select(results.finished_rows(), conditions) if f"{agent}.return" in r.metrics
    ]
    if not runs:
        raise SaferlError(f"No run has evaluated {agent}. Try --agent online, iql or reference.")
    groups = group_by_settings(runs)
    rows = [_figures(group, agent) for group in groups]
    shown = [name for name in _COLUMNS if any(row[name] is not None for row in rows)]
    headings = ["run", *(_COLUMNS[name][0] for name in shown)]
    texts = [[row["run"], *(_cell(row, name) for name in shown)] for row in rows]
    print_table(headings, texts)
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "table.csv", list(rows[0]), [list(row.values()) for row in rows])
    (out / "table.md").write_text(_markdown(headings, texts), "utf-8")
    (out / "table.tex").write_text(latex(headings, texts), "utf-8")
    bands = {
        (group.label, name): figures.band_of(found)
        for group in groups
        for name in figures.CURVES
        if (found := [curve for run in group.rows if (curve := results.training_curve(run, name))])
    }
    _write_curves(out / "curves.csv", bands)
    pictures = {
        "curves": figures.curves(groups, bands, agent),
        "tradeoff": figures.tradeoff(groups, agent),
    }
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
        for name, picture in pictures.items():
            picture.savefig(out / f"{name}.png")
            picture.set_layout_engine("none")  # it has been laid out, which takes most of the time
            picture.savefig(out / f"{name}.pdf")
    print(f"Intervals are 95%, by Student's t over seeds. The tables and figures are in {out}.")


def _figures(group: Group, agent: str) -> Row:
    def mean(metric: str) -> float | None:
        return float(values.mean()) if len(values := group.values(metric)) else None

    def spread(name: str, metric: str, trim: float = 0.0) -> Row:
        values = group.values(f"{agent}.{metric}")
        found = interval(values, trim) if len(values) else (None,) * 3
        return dict(zip((name, f"{name}_lower95", f"{name}_upper95"), found, strict=True))

    stress, pooled = (
        group.pooled_violations("stress"),
        group.pooled_violations(agent) or (None, None),
    )
    return {
        "run": group.label,
        "seeds": len(group.rows),
        **spread("return", "return"),
        **spread("iqm", "return", trim=0.25),
        **dict(zip(("violation_rate", "violation_rate_upper95"), pooled, strict=True)),
        **{f"{name}_violations": mean(f"{part}.violations") for name, part in _TOTALS.items()},
        "stress_violation_rate": stress[0] if stress and mean("stress.in_twin") is None else None,
        **spread("cost", "cost"),
        "cost_limit": mean(f"{agent}.cost_limit"),
        **spread("normalized_return", "normalized_return"),
        **spread("normalized_cost", "normalized_cost"),
    }


def _cell(row: Row, name: str) -> str:
    form, low, high = _COLUMNS[name][1], row.get(f"{name}_lower95"), row.get(f"{name}_upper95")
    if row[name] is None:
        return "-"
    return format(row[name], form) + ("" if low is None else f" [{low:{form}}, {high:{form}}]")


def _write_curves(path: Path, bands: Mapping[tuple[str, str], figures.Band]) -> None:
    rows = (
        [label, name, band.seeds, int(step), *(None if np.isnan(it) else it for it in values)]
        for (label, name), band in bands.items()
        for step, *values in np.column_stack([band.steps, band.mean, band.low, band.high]).tolist()
    )
    write_csv(path, ["run", "curve", "seeds", "step", "mean", "lower95", "upper95"], rows)


def _markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |\n"

    body = ([re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", row[0]), *row[1:]] for row in rows)
    return (
        line(headings) + line(["---"] + ["---:"] * (len(headings) - 1)) + "".join(map(line, body))
    )


def latex(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """It needs the package booktabs."""

    def line(cells: Sequence[str]) -> str:
        texts = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells)
        return " & ".join(re.sub(r"(?<![\w=])-(?=\d)", "$-$", text) for text in texts) + r" \\"

    top = [rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}", r"\toprule", line(headings)]
    return "\n".join([*top, r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}", ""])
