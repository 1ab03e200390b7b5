"""`saferl compare`'s pictures, and the curves behind them."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from saferl_core.evaluation.plots import RED, literal, panels
from saferl_core.sweeps.groups import Group, interval

CURVES = {"return": "Return", "cost": "Cost of an episode", "violations": "Violations so far"}
_LEGEND_WIDTH = 120  # characters
_LINE_INCHES = 0.2  # the height of a line of the legend
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]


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


def curves(groups: Sequence[Group], bands: Mapping[tuple[str, str], Band], agent: str) -> Figure:
    shown = [name for name in CURVES if any(name == of for _, of in bands)] or ["return"]
    figure, axes = panels(len(shown), 3.3)
    for ax, name in zip(axes, shown, strict=True):
        for index, group in enumerate(groups):
            if band := bands.get((group.label, name)):
                ax.plot(band.steps, band.mean, color=_colour(index))
                ax.fill_between(
                    band.steps, band.low, band.high, color=_colour(index), alpha=0.2, lw=0
                )
        ax.set(xlabel="environment steps", title=CURVES[name])
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        for limit in _limits(groups, agent) if name == "cost" else ():
            ax.axhline(limit, color=RED, linestyle="--")
        if name != "return":
            ax.set_ylim(bottom=0)
    _legend(figure, groups)
    return figure


def tradeoff(groups: Sequence[Group], agent: str) -> Figure:
    figure, (ax,) = panels(1, 4)
    goes_on = groups[0].rows[0].params["env.violation_ends_episode"] == "False"
    harm = f"{agent}.cost" if goes_on else f"{agent}.violation_rate"
    for index, group in enumerate(groups):
        harms, returns = group.values(harm), group.values(f"{agent}.return")
        if len(harms):
            ax.scatter(harms, returns, 15, color=_colour(index), alpha=0.5)
            _mean_with_bars(ax, harms, returns, _colour(index))
    for limit in _limits(groups, agent):
        ax.axvline(limit, color=RED, linestyle="--")
    label = "mean cost of an episode" if goes_on else "episodes with a violation"
    ax.set(xlabel=label, ylabel="return", title="Seeds, and their means with 95% intervals")
    ax.set_xlim(left=-0.02 * ax.get_xlim()[1])
    if not goes_on:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, groups)
    return figure


def _mean_with_bars(ax: Axes, x: np.ndarray, y: np.ndarray, colour: tuple[float, ...]) -> None:
    x_error, y_error = (
        None if high is None else high - mean for mean, _, high in map(interval, (x, y))
    )
    ax.errorbar(x.mean(), y.mean(), y_error, x_error, "o", color=colour, markersize=9, linewidth=1)


def _limits(groups: Sequence[Group], agent: str) -> set[float]:
    return {limit for group in groups for limit in group.values(f"{agent}.cost_limit")}


def _legend(figure: Figure, groups: Sequence[Group]) -> None:
    handles = [figure.axes[0].plot([], [], "s", color=_colour(i))[0] for i in range(len(groups))]
    labels = [literal(textwrap.fill(group.label, _LEGEND_WIDTH)) for group in groups]
    lines = sum(1 + label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * lines)  # the plots keep their size
    figure.legend(handles, labels, loc="outside lower left", frameon=False, fontsize=9)


def _colour(index: int) -> tuple[float, ...]:
    return tuple(_COLOURS[index % len(_COLOURS)])
