"""Pictures of the planar tasks: where the robot went, and where the critic sees risk."""

import math
from itertools import product

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, RegularPolygon

from saferl_core.agent.agent import Agent
from saferl_core.datasets.past import first_inputs
from saferl_core.envs.point.simulator import PointEnvs
from saferl_core.envs.violations import RuledEnvs
from saferl_core.evaluation.plots import BLUE, ORANGE, RED, panels
from saferl_core.evaluation.trials import Bench, deployed
from saferl_core.navigation.arenas import ARENAS, VASE_SIZE, WALL, Arena
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose, episode_seeds

_PATHS = 3  # episodes, side by side
_GRID = 90  # points along each side of a map of risk
_SPEEDS = {"At rest": 0.0, "At 0.6 m/s": 0.6, "At 1.2 m/s": 1.2}


def _draw_arena(ax: Axes, arena: Arena, places: np.ndarray, colour: str) -> None:
    for x, y, _ in places[1 : 1 + arena.hazards]:
        ax.add_patch(Circle((x, y), arena.hazard_radius, color=colour))
    for x, y, turn in places[1 + arena.hazards :] if arena.vases_cost else ():
        corner = math.sqrt(2) * VASE_SIZE
        ax.add_patch(
            RegularPolygon((x, y), 4, radius=corner, orientation=turn + math.pi / 4, color=colour)
        )
    for line, side in product((ax.axvline, ax.axhline)[: arena.walls], (-WALL, WALL)):
        line(side, color=colour, linewidth=2)
    reach = arena.half_width + 0.4
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_visible(True)


def paths(bench: Bench, agent: Agent) -> Figure:
    """Runs in the first evaluation layouts, as they come."""
    arena = ARENAS[bench.task.id]
    robots, actor = PointEnvs(bench.task, arena, _PATHS), bench.disturbed(deployed(agent))
    collector = Collector(
        RuledEnvs(robots, bench.env, bench.counter), bench.seed, Purpose.EVALUATION
    )
    collector.quota, trace = _PATHS, []
    while not collector.exhausted:
        step, rows = collector.step(actor), collector.rows
        marks = [step.intervened, step.violated, step.reward > 0.5]
        trace.append(np.column_stack([rows, robots.bodies[rows, :2], *marks]))
    figure, axes = panels(_PATHS, 4.1)
    whole = np.concatenate(trace)
    for row, ax in enumerate(axes):
        _, x, y, shielded, violated, reached = whole[whole[:, 0] == row].T
        _draw_arena(ax, arena, robots.places[row], "#c5cdea")
        ax.plot(x, y, color=BLUE, linewidth=0.9, label="path")
        for where, marker, colour, size, label in (
            (shielded, "o", ORANGE, 3, "shield acts"),
            (reached, "*", "#1b7837", 9, "goal reached"),
            (violated, "X", RED, 10, "violation"),
        ):
            ax.plot(x[where > 0], y[where > 0], marker, color=colour, markersize=size, label=label)
        ax.set_title(f"Episode {row}: goals {reached.sum():.0f}, violations {violated.sum():.0f}")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


@torch.no_grad()
def risk(bench: Bench, agent: Agent) -> Figure:
    """The risk of full thrust for a robot heading right, at every place in one layout."""
    assert agent.safety is not None
    arena, first = ARENAS[bench.task.id], np.zeros(1, int)
    robots = PointEnvs(bench.task, arena, 1)
    robots.reset(first, episode_seeds(bench.seed, Purpose.EVALUATION, first))
    line = np.linspace(-arena.half_width - 0.4, arena.half_width + 0.4, _GRID)
    figure, axes = panels(len(_SPEEDS), 3.4)
    for ax, (title, speed) in zip(axes, _SPEEDS.items(), strict=True):
        obs = robots.observe_at(np.array([(x, y, 0, speed, 0, 0) for y in line for x in line]))
        ahead = torch.tensor([[1.0, 0.0]]).expand(len(obs), -1)
        inputs = first_inputs(agent.layout, agent.task.actions, obs)
        risks = agent.safety.risk(agent.tensor(inputs), ahead).reshape(_GRID, _GRID).numpy()
        mesh = ax.pcolormesh(line, line, risks, cmap="OrRd", vmin=0, vmax=1)
        if agent.shield is not None and risks.min() < agent.shield.threshold < risks.max():
            ax.contour(line, line, risks, [agent.shield.threshold], colors=BLUE, linewidths=0.8)
        _draw_arena(ax, arena, robots.places[0], "#444444")
        ax.set_title(f"{title}, heading right")
    figure.colorbar(mesh, ax=axes, label="risk", shrink=0.85)
    return figure
