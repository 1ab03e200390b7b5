"""The figures of a report."""

from types import SimpleNamespace

from matplotlib.figure import Figure

from saferl_core.sweeps.figures import _legend


def test_a_long_legend_leaves_the_plot_its_room():
    figure = Figure(figsize=(10, 4), layout="constrained")
    plot = figure.subplots()
    _legend(figure, SimpleNamespace(methods=["env.limits=" + "{'wall': {'entry': 'x'}} " * 9] * 2))
    figure.draw_without_rendering()
    assert (
        plot.get_position().width > 0.85 and plot.get_position().height * figure.get_figheight() > 3
    )
