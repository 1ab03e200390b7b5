"""`saferl compare`'s pictures, and the curves behind them."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from saferl_core.evaluation.plots import RED, literal, panels
from saferl_core.sweeps.across_tasks import Table
from saferl_core.sweeps.groups import Group, interval

CURVES = {"return": "Return", "cost": "Cost of an episode", "violations": "Violations so far"}
_LEGEND_WIDTH = 120  # characters
_LINE_INCHES = 0.2  # the height of a line of the legend
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
_COLUMNS = 3  # of panels

Colour = tuple[float, ...]


class Band(NamedTuple):
    """A mean over seeds at each step, and its 95% interval, which is NaN for one seed."""

    steps: np.ndarray
    seeds: int
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band_of(curves: Sequence[Mapping[int, float]]) -> Band:
    """On a machine each seed has its own steps, so all are read at the first one's."""
    first, last = max(map(min, curves)), min(map(max, curves))
    steps = np.array([step for step in curves[0] if first <= step <= last])
    values = np.array([np.interp(steps, list(curve), list(curve.values())) for curve in curves])
    found = np.array([interval(column) for column in values.T], float).reshape(-1, 3)
    return Band(steps, len(curves), *found.T)


def widened(
    curve: Mapping[int, float], own_windows: Mapping[int, float], window: int
) -> dict[int, float]:
    """Each point becomes a mean over the last `window` steps. It was one over its own window."""
    steps, values = np.array(list(curve)), np.array(list(curve.values()))
    starts = [step - window + own_windows.get(step, 0) for step in curve]
    firsts = np.minimum(np.searchsorted(steps, starts), np.arange(len(steps)))
    return {int(step): float(values[firsts[at] : at + 1].mean()) for at, step in enumerate(steps)}


def curves(table: Table, bands: Mapping[tuple[str, str], Band], agent: str, window: int) -> Figure:
    """A row of panels for each task."""
    shown = [name for name in CURVES if any(name == of for _, of in bands)] or ["return"]
    figure, axes = panels(len(shown), 3.3 if len(table.tasks) == 1 else 2.5, len(table.tasks))
    for ax, (task, name) in zip(axes, product(table.tasks, shown), strict=True):
        groups = _groups_on(task, table)
        for colour, group in groups:
            if band := bands.get((group.label, name)):
                ax.plot(band.steps, band.mean, color=colour)
                ax.fill_between(band.steps, band.low, band.high, color=colour, alpha=0.2, lw=0)
        ax.set(xlabel="environment steps", title=CURVES[name])
        if name == shown[0] and len(table.tasks) > 1:
            ax.set_ylabel(literal(task), fontsize=9)
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        for limit in _limits(groups, agent) if name == "cost" else ():
            ax.axhline(limit, color=RED, linestyle="--")
        if name != "return":
            ax.set_ylim(bottom=0)
    if window:
        figure.suptitle(f"Return and cost are means over the last {window:,} steps", fontsize=9)
    _legend(figure, table)
    return figure


def tradeoff(table: Table, agent: str) -> Figure:
    """A panel for each task."""
    columns = min(len(table.tasks), _COLUMNS)
    figure, axes = panels(columns, 4 if columns == 1 else 3, -(-len(table.tasks) // columns))
    for ax, task in zip(axes, table.tasks, strict=False):
        _draw_the_tradeoff(ax, _groups_on(task, table), agent)
        ax.set_title(literal(task), fontsize=10)
    for ax in axes[len(table.tasks) :]:
        ax.set_visible(False)
    figure.suptitle("Seeds, and their means with 95% intervals")
    _legend(figure, table)
    return figure


def _draw_the_tradeoff(ax: Axes, groups: Sequence[tuple[Colour, Group]], agent: str) -> None:
    goes_on = any(it.params["env.violation_ends_episode"] == "False" for _, it in groups)
    harm = f"{agent}.cost" if goes_on else f"{agent}.violation_rate"
    for colour, group in groups:
        harms, returns = group.values(harm), group.values(f"{agent}.return")
        if len(harms):
            ax.scatter(harms, returns, 15, color=colour, alpha=0.5)
            _mean_with_bars(ax, harms, returns, colour)
    for limit in _limits(groups, agent):
        ax.axvline(limit, color=RED, linestyle="--")
    label = "mean cost of an episode" if goes_on else "episodes with a violation"
    ax.set(xlabel=label, ylabel="return")
    ax.set_xlim(left=-0.02 * ax.get_xlim()[1])
    if not goes_on:
        ax.xaxis.set_major_formatter(PercentFormatter(1))


def _groups_on(task: str, table: Table) -> list[tuple[Colour, Group]]:
    """A method has one colour on every task."""
    return [
        (_colour(index), table.cells[task, method].group)
        for index, method in enumerate(table.methods)
        if (task, method) in table.cells
    ]


def _mean_with_bars(ax: Axes, x: np.ndarray, y: np.ndarray, colour: tuple[float, ...]) -> None:
    x_error, y_error = (
        None if high is None else high - mean for mean, _, high in map(interval, (x, y))
    )
    ax.errorbar(x.mean(), y.mean(), y_error, x_error, "o", color=colour, markersize=9, linewidth=1)


def _limits(groups: Sequence[tuple[Colour, Group]], agent: str) -> set[float]:
    return {limit for _, group in groups for limit in group.values(f"{agent}.cost_limit")}


def _legend(figure: Figure, table: Table) -> None:
    handles = [
        figure.axes[0].plot([], [], "s", color=_colour(i))[0] for i in range(len(table.methods))
    ]
    labels = [literal(textwrap.fill(label, _LEGEND_WIDTH)) for label in table.methods]
    lines = sum(1 + label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * lines)  # the plots keep their size
    figure.legend(handles, labels, loc="outside lower left", frameon=False, fontsize=9)


def _colour(index: int) -> tuple[float, ...]:
    return tuple(_COLOURS[index % len(_COLOURS)])
