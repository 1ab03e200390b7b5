"""`saferl compare`: finished runs across seeds, as a table and two pictures."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from saferl_core.common.errors import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.evaluation.plots import RED, literal, panels
from saferl_core.evaluation.tables import print_table, write_csv
from saferl_core.sweeps.groups import (
    Group,
    group_by_settings,
    interval,
    select,
)
from saferl_core.tracking.queries import finished_rows, training_curve
from saferl_core.tracking.store import Store

_HEADINGS = (
    "run",
    "seeds",
    "return",
    "IQM",
    "violation rate",
    "at most (95%)",
    "training violations",
    "offline violations",
    "violations in all",
    "stress",
    "cost",
)
_CSV_HEADINGS = (
    *(
        "run",
        "seeds",
        "return",
        "return_lower95",
        "return_upper95",
        "iqm",
        "iqm_lower95",
        "iqm_upper95",
    ),
    *("violation_rate", "violation_rate_upper95", "training_violations", "offline_violations"),
    *("total_violations", "stress_violation_rate", "cost"),
)
_LEGEND_WIDTH = 120  # characters
_LINE_INCHES = 0.2  # the height of a line of the legend
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]


def compare(conditions: Sequence[str], agent: str, out: Path) -> None:
    store = Store(Workspace.here())
    rows = [
        row for row in select(finished_rows(store), conditions) if f"{agent}.return" in row.metrics
    ]
    if not rows:
        raise SaferlError(f"No run has evaluated {agent}. Try --agent online, iql or reference.")
    groups = group_by_settings(rows)
    figures = [_figures(group, agent) for group in groups]
    texts = [_as_text(row) for row in figures]
    print_table(_HEADINGS, texts)
    out.mkdir(parents=True, exist_ok=True)
    write_csv(out / "table.csv", _CSV_HEADINGS, figures)
    (out / "table.md").write_text(_markdown(texts), "utf-8")
    _curves(store, groups).savefig(out / "curves.png")
    _tradeoff(groups, agent).savefig(out / "tradeoff.png")
    print(f"Intervals are 95%, by Student's t over seeds. The table and plots are in {out}.")


def _figures(group: Group, agent: str) -> list:
    returns = group.values(f"{agent}.return")

    stress = group.pooled_violations("stress")
    spent = [group.values(f"{part}.violations") for part in ("training", "offline_data", "total")]
    return [
        *(group.label, len(returns), *interval(returns), *interval(returns, trim=0.25)),
        *(group.pooled_violations(agent) or (None, None)),
        *(float(counts.mean()) if len(counts) else None for counts in spent),
        stress[0] if stress and not len(group.values("stress.in_twin")) else None,
        float(costs.mean()) if len(costs := group.values(f"{agent}.cost")) else None,
    ]


def _as_text(figures: list) -> list[str]:
    def spread(value: float, low: float | None, high: float | None) -> str:
        return f"{value:.2f}" + ("" if low is None else f" [{low:.2f}, {high:.2f}]")

    formats = zip(figures[8:], (".2%", ".2%", ",.1f", ",.0f", ",.1f", ".2%", ",.2f"), strict=True)
    rest = ["-" if value is None else format(value, form) for value, form in formats]
    return [figures[0], str(figures[1]), spread(*figures[2:5]), spread(*figures[5:8]), *rest]


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |\n"

    body = ([re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", row[0]), *row[1:]] for row in rows)
    return (
        line(_HEADINGS) + line(["---"] + ["---:"] * (len(_HEADINGS) - 1)) + "".join(map(line, body))
    )


def _legend(figure: Figure, groups: Sequence[Group]) -> None:
    handles = [figure.axes[0].plot([], [], "s", color=_colour(i))[0] for i in range(len(groups))]
    labels = [literal(textwrap.fill(group.label, _LEGEND_WIDTH)) for group in groups]
    lines = sum(1 + label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * lines)  # the plots keep their size
    figure.legend(handles, labels, loc="outside lower left", frameon=False, fontsize=9)


def _colour(index: int) -> tuple[float, ...]:
    return tuple(_COLOURS[index % len(_COLOURS)])


def _curves(store: Store, groups: Sequence[Group]) -> Figure:
    """Means over seeds, in a band from the lowest seed to the highest."""
    figure, axes = panels(2, 3.6)
    for ax, name in zip(axes, ("return", "violations"), strict=True):
        for index, group in enumerate(groups):
            curves = [curve for row in group.rows if (curve := training_curve(store, row, name))]
            if curves:
                steps = sorted(set.intersection(*map(set, curves)))
                values = np.array([[curve[step] for step in steps] for curve in curves])
                ax.plot(steps, values.mean(0), color=_colour(index))
                ax.fill_between(
                    steps, values.min(0), values.max(0), color=_colour(index), alpha=0.2
                )
        ax.set_xlabel("environment steps")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes[0].set_title("Return while training")
    axes[1].set_title("Violations so far")
    _legend(figure, groups)
    return figure


def _tradeoff(groups: Sequence[Group], agent: str) -> Figure:
    figure, (ax,) = panels(1, 4)
    settings = [group.rows[0].params for group in groups]
    goes_on = settings[0]["env.violation_ends_episode"] == "False"
    harm = f"{agent}.cost" if goes_on else f"{agent}.violation_rate"
    for index, group in enumerate(groups):
        harms, returns = group.values(harm), group.values(f"{agent}.return")
        if len(harms):
            ax.scatter(harms, returns, 15, color=_colour(index), alpha=0.5)
            ax.scatter(harms.mean(), returns.mean(), 90, color=_colour(index))
    for limit in {limit for group in groups for limit in group.values(f"{agent}.cost_limit")}:
        ax.axvline(float(limit), color=RED, linestyle="--")
    label = "mean cost of an episode" if goes_on else "episodes with a violation"
    ax.set(xlabel=label, ylabel="return", title="Seeds, and their means")
    if not goes_on:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, groups)
    return figure
