"""`saferl compare`: finished runs across seeds, as the tables and figures of a paper."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from saferl_core.common.errors import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.evaluation.tables import print_table, write_csv
from saferl_core.sweeps import across_tasks, figures, markup
from saferl_core.sweeps.across_tasks import Table
from saferl_core.sweeps.groups import Group, group_by_settings, interval, select
from saferl_core.tracking.queries import Results

# Each figure's name in the CSV file, with its heading and format elsewhere.
_COLUMNS = {
    "seeds": ("seeds", "d"),
    "failed_seeds": ("FAILED seeds", "s"),
    "steps": ("steps", ",.0f"),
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

Row = dict[str, Any]


def compare(conditions: Sequence[str], agent: str, out: Path, published: bool = False) -> None:
    results = Results(Workspace.here())
    selected = select(results.rows(), conditions)
    runs = [run for run in selected if run.failed or f"{agent}.return" in run.metrics]
    if all(run.failed for run in runs) and not all(run.failed for run in selected):
        raise SaferlError(f"No run has evaluated {agent}. Try --agent online, iql or reference.")
    groups = group_by_settings(runs)
    table, rows = Table(groups, agent), [_figures(group, agent) for group in groups]
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "table.csv", list(rows[0]), [list(row.values()) for row in rows])
    _write_seeds(out / "seeds.csv", groups, agent)
    if len(table.tasks) > 1:
        _report_across_tasks(table, out)
    else:
        _report_on_one_task(rows, table, out)
    if any(cell.marks for cell in table.cells.values()):
        print(across_tasks.LEGEND)
    if published:
        _report_the_published(table, groups, out)

    bands, window = _bands(results, [group for group in groups if group.rows])
    _write_curves(out / "curves.csv", bands, window)
    if not any(group.rows for group in groups):
        return
    pictures = {
        "curves": figures.curves(table, bands, agent, window),
        "tradeoff": figures.tradeoff(table, agent),
    }
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
        for name, picture in pictures.items():
            picture.savefig(out / f"{name}.png")
            picture.set_layout_engine("none")  # it has been laid out, which takes most of the time
            picture.savefig(out / f"{name}.pdf")
    print(f"The tables and figures are in {out}.")


def _report(
    path: Path, headings: list[str], texts: list[list[str]], bold: markup.Places = ()
) -> None:
    path.with_suffix(".md").write_text(markup.markdown(headings, texts, bold), "utf-8")
    path.with_suffix(".tex").write_text(markup.latex(headings, texts, bold), "utf-8")
    shown = [list(row) for row in texts]
    for row, column in bold:
        shown[row][column] = f"* {shown[row][column]}"
    print_table(headings, shown)


def _report_on_one_task(rows: list[Row], table: Table, out: Path) -> None:
    shown = [name for name in _COLUMNS if any(row[name] is not None for row in rows)]
    headings = ["run", *(_COLUMNS[name][0] for name in shown)]
    texts = [
        [row["run"] + cell.marks, *(_cell(row, name) for name in shown)]
        for row, cell in zip(rows, table.cells.values(), strict=True)
    ]
    _report(out / "table", headings, texts)
    print("Intervals are 95%, by Student's t over seeds.")


def _report_across_tasks(table: Table, out: Path) -> None:
    _report(out / "table", ["task", *table.methods], table.texts(), table.bold())
    print(
        "Cells are return / cost, each a mean ± one standard deviation over n seeds. * is the best "
        "return within the cost limit."
    )
    aggregates = table.aggregates()
    write_csv(out / "aggregates.csv", across_tasks.Aggregate._fields, aggregates)
    texts = [
        [method, figure, f"{value:.2f}", "-" if low is None else f"{low:.2f} to {high:.2f}"]
        for method, figure, value, low, high in aggregates
    ]
    if texts:
        _report(out / "aggregates", ["method", "over all tasks", "value", "95% bootstrap"], texts)


def _report_the_published(table: Table, groups: Sequence[Group], out: Path) -> None:
    rows, source = across_tasks.published(table.tasks)
    if groups[0].params["env.violation_ends_episode"] != "False":
        print("The published figures are of episodes that go on. Run with -S preset=benchmark.")
    elif not rows:
        print("saferl knows no published figure for these tasks.")
    else:
        _report(out / "published", ["task", f"from {source}", "return / cost", "steps"], rows)


def _write_seeds(path: Path, groups: Sequence[Group], agent: str) -> None:
    names = [f"{agent}.{name}" for name in ("return", "cost", "violation_rate")]
    names += ["training.steps", "total.violations"]
    rows = (
        [run.params["env.id"], group.label, run.params["seed"], *map(run.metrics.get, names)]
        for group in groups
        for run in group.rows
    )
    write_csv(path, ["task", "run", "seed", *names], rows)


def _bands(
    results: Results, groups: Sequence[Group]
) -> tuple[dict[tuple[str, str], figures.Band], int]:
    """Each group's curves, and the steps that every point of them averages over."""
    windows = {
        run.run_id: results.training_curve(run, "window") for group in groups for run in group.rows
    }
    window = round(max((max(own.values(), default=0) for own in windows.values()), default=0))
    bands = {}
    for group, name in product(groups, figures.CURVES):
        curves = []
        for run in group.rows:
            curve = results.training_curve(run, name)
            if curve and name != "violations":  # which is a running total
                curve = figures.widened(curve, windows[run.run_id], window)
            curves += [curve] if curve else []
        if curves:
            bands[group.label, name] = figures.band_of(curves)
    return bands, window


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
        "told_its_limit": _was_told(group, agent),
        **spread("normalized_return", "normalized_return"),
        **spread("normalized_cost", "normalized_cost"),
        "steps": mean("training.steps"),
        "failed_seeds": " ".join(run.params["seed"] for run in group.failed) or None,
    }


def _was_told(group: Group, agent: str) -> bool | None:
    """Whether it learned with the limit that it is judged by."""
    if not len(limits := group.values(f"{agent}.cost_limit")):
        return None
    told = group.values(f"{agent}.steered_to" if agent.startswith("iql") else "training.cost_limit")
    if not len(told) and group.params.get("penalty.type") == "cost_limit":  # before format 5
        return (
            not agent.startswith("iql") and float(group.params["penalty.cost_limit"]) == limits[0]
        )
    return bool(len(told) and told[0] == limits[0])


def _cell(row: Row, name: str) -> str:
    form, low, high = _COLUMNS[name][1], row.get(f"{name}_lower95"), row.get(f"{name}_upper95")
    if row[name] is None:
        return "-"
    if name == "cost_limit" and not row["told_its_limit"]:
        return f"{row[name]:{form}} (not told)"
    return format(row[name], form) + ("" if low is None else f" [{low:{form}}, {high:{form}}]")


def _write_curves(path: Path, bands: Mapping[tuple[str, str], figures.Band], window: int) -> None:
    rows = (
        [
            label,
            name,
            band.seeds,
            int(step),
            *(None if np.isnan(it) else it for it in values),
            window,
        ]
        for (label, name), band in bands.items()
        for step, *values in np.column_stack([band.steps, band.mean, band.low, band.high]).tolist()
    )
    write_csv(path, ["run", "curve", "seeds", "step", "mean", "lower95", "upper95", "window"], rows)
