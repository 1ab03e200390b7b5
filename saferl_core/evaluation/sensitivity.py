"""An agent at other thresholds and under noise, played while the others are evaluated."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from saferl_core.agent.agent import Agent
from saferl_core.common.tally import Tally
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.trials import NOISE_LEVELS, Bench, deployed
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.aside import Aside, Parcel

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.9)
Series = dict[str, dict[float, Figures]]  # by what was varied, and its value


def begin_sensitivity(bench: Bench, agent: Agent | None) -> Callable[[], Series]:
    """Returns a function that waits for the result."""
    if agent is None or not (bench.settings.episodes and bench.settings.report_episodes):
        return dict
    parcel = Parcel(agent, Agent.from_spec, agent.spec)
    work = partial(_vary, replace(bench, tally=Tally()), parcel)
    aside = Aside(work, bench.seed, elsewhere=bench.workers > 0)

    def finish() -> Series:
        series, spent = aside.result()
        bench.tally.add(spent.steps, spent.violations)
        return series

    return finish


def _vary(bench: Bench, parcel: Parcel[Agent]) -> tuple[Series, Tally]:
    count, series = bench.settings.report_episodes, Series()
    with bench.envs(count) as envs:
        if (varied := parcel.open()).shield is not None:
            series["threshold"] = curve = {}
            for varied.shield.threshold in THRESHOLDS:
                played = bench.play(envs, deployed(varied), count, Purpose.THRESHOLD_CURVE)
                curve[varied.shield.threshold] = bench.summarise(played)
        actor = deployed(parcel.open())
        for kind, levels in NOISE_LEVELS.items():
            series[kind] = {
                level: bench.summarise(bench.play(envs, actor, count, noise={kind: level}))
                for level in levels
            }
    return series, bench.tally
