"""Plots that suit any task."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from saferl_core.common.records import Point
from saferl_core.common.task import Task
from saferl_core.datasets.transitions import Transitions
from saferl_core.evaluation.statistics import Figures, is_imagined
from saferl_core.evaluation.tables import is_cut_short

BLUE, ORANGE, RED, GREY = "#2166ac", "#e08214", "#b2182b", "#888888"
_MOST_LIMITS = 6  # in one picture
_MOST_TRACES = 24  # readings and actions in one picture
Series = Mapping[float, Figures]


def panels(count: int, height: float = 3.3, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, rows * height), dpi=100, layout="constrained")
    axes = list(figure.subplots(rows, count, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def learning(curve: Sequence[Point]) -> Figure:
    titles = {
        "return": "Return while training",
        "cost": "Cost of an episode",
        "violations": "Violations so far",
        "intervention_rate": "Steps under the shield",
    }
    shown = [name for name in titles if any(name in point for point in curve)] or ["return"]
    figure, axes = panels(len(shown))
    for ax, name in zip(axes, shown, strict=True):
        points = [point for point in curve if name in point]
        colour = {"return": BLUE, "cost": RED, "violations": RED}.get(name, ORANGE)
        ax.plot([p["step"] for p in points], [p[name] for p in points], color=colour)
        ax.set(title=titles[name], xlabel="environment steps")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        if name == "violations":
            ax.yaxis.set_major_locator(MaxNLocator(integer=True))
            most = max(10, points[-1][name])
            ax.set_ylim(-0.03 * most, 1.05 * most)
        if name == "intervention_rate":
            ax.yaxis.set_major_formatter(PercentFormatter(1))
            ax.set_ylim(bottom=0)
    return figure


def _bars(ax: Axes, labels: Sequence[str], figures: Sequence[Figures], safety: bool) -> None:
    """Returns with their 95% interval, or violation rates with their upper bound."""
    name = "violation_rate" if safety else "return"
    values = [f[name] or 0.0 for f in figures]
    above = [
        (f[f"{name}_upper95"] or value) - value for f, value in zip(figures, values, strict=True)
    ]
    below = [0.0] * len(above) if safety else above
    bars = ax.barh(labels, values, xerr=[below, above], color=RED if safety else BLUE, capsize=3)
    ax.bar_label(bars, fmt="{:.1%}" if safety else "{:.1f}", padding=4)
    ax.invert_yaxis()
    ax.margins(x=0.2)
    ax.set_title("Episodes with a violation" if safety else "Return")
    if safety:
        ax.xaxis.set_major_formatter(PercentFormatter(1))


def literal(text: str) -> str:
    """So that Matplotlib does not read a user's name as mathematics."""
    return text.replace("$", r"\$")


def comparison(groups: Mapping[str, Figures], task: Task) -> Figure:
    imagined = any(map(is_imagined, groups.values()))
    shows_safety = [] if imagined else [False]  # for each panel; the other kind shows returns
    if task.has_cost:
        shows_safety.append(True)
    figure, axes = panels(len(shows_safety), 1.2 + 0.35 * len(groups))
    for safety, ax in zip(shows_safety, axes, strict=True):
        labels = []
        for name, figures in groups.items():
            note = " (cut short)" if is_cut_short(figures, task) and not safety else ""
            labels.append(literal(name) + note)
        _bars(ax, labels, list(groups.values()), safety)
        if imagined:
            ax.set_title(f"{ax.get_title()}, in the twin")
    return figure


def costs(groups: Mapping[str, Figures], limit: float | None) -> Figure:
    figure, (ax,) = panels(1)
    for name, figures in groups.items():
        ax.plot(figures["cost"], figures["return"], "o", label=literal(name))
    if limit is not None:
        ax.axvline(limit, color=RED, linestyle="--", label="cost limit")
    ax.set(xlabel="mean cost of an episode", ylabel="return")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def thresholds(series: Series) -> Figure:
    figure, (ax,) = panels(1)
    imagined = any(map(is_imagined, series.values()))  # so it has no return
    cost = "intervention_rate" if imagined else "return"
    points = [(figures["violation_rate"] or 0.0, figures[cost]) for figures in series.values()]
    ax.plot(*zip(*points, strict=True), "o-", color=BLUE)
    for index, (threshold, point) in enumerate(zip(series, points, strict=True)):
        offset = (8, -10) if index % 2 else (-26, 4)  # neighbours often nearly coincide
        ax.annotate(f"{threshold:g}", point, xytext=offset, textcoords="offset points")
    ax.set(
        xlabel="episodes with a violation",
        ylabel="steps under the shield, in the twin" if imagined else "return",
        title="Labelled by shield.threshold",
    )
    ax.margins(0.08, 0.15)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def robustness(by_kind: Mapping[str, Series], task: Task) -> Figure:
    named = {
        f"{kind.replace('_', ' ')} {level:g}": figures
        for kind, series in by_kind.items()
        for level, figures in series.items()
    }
    return comparison(named, task)


def episode(task: Task, traces: Mapping[str, Transitions]) -> Figure:
    """Each reading and action over one episode of each driver."""
    names = [*task.entry_names[: _MOST_TRACES - task.actions.size], *task.action_labels][
        :_MOST_TRACES
    ]
    columns, entries = min(3, len(names)), max(0, len(names) - task.actions.size)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(10, 0.5 + 1.9 * rows), dpi=100, layout="constrained")
    for index, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, index + 1)
        for (driver, steps), colour in zip(traces.items(), (BLUE, GREY), strict=False):
            values = np.hstack([steps.next_obs[:, :entries], steps.action])[:, index]
            ax.plot(steps.step, values, color=colour, linewidth=1, label=driver)
            ax.plot(steps.step[steps.intervened], values[steps.intervened], ".", color=ORANGE)
        for limit in (limit for limit in task.limits if limit.entry == index < entries):
            for bound in (bound for bound in (limit.low, limit.high) if bound is not None):
                ax.axhline(bound, color=RED, linewidth=1)
        ax.set_title(literal(name if index < entries else f"{name} (action)"), fontsize=10)
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper right",
        ncols=2,
        frameon=False,
    )
    figure.supxlabel("step", fontsize=10)
    return figure


def margins(names: Sequence[str], episodes: Sequence[np.ndarray]) -> Figure:
    figure, axes = panels(min(len(names), _MOST_LIMITS))
    for column, ax in enumerate(axes):
        for episode in episodes:
            ax.plot(episode[:, column], linewidth=1)
        ax.axhline(0, color=RED, linewidth=1)
        ax.set_title(names[column], parse_math=False)
        ax.set_xlabel("step")
    return figure
