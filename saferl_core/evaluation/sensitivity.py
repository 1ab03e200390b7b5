"""An agent at other thresholds and under noise, played while the others are evaluated."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from saferl_core.agent.agent import Agent
from saferl_core.common.files import write_json
from saferl_core.common.step_counter import StepCounter
from saferl_core.evaluation.statistics import Figures
from saferl_core.evaluation.trials import NOISE_LEVELS, Bench, deployed
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.background import Background, Snapshot
from saferl_core.runtime.blocks import BlockCache

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.9)

Series = dict[str, dict[float, Figures]]  # by what was varied, and its value


def begin_sensitivity(
    bench: Bench, agent: Agent | None, block_cache: BlockCache
) -> Callable[[], Series]:
    """Returns a function that waits for the result."""
    if agent is None or not (bench.settings.episodes and bench.settings.report_episodes):
        return lambda: {}
    name = "sensitivity", bench.settings.report_episodes
    work = partial(
        _vary, replace(bench, counter=StepCounter()), Snapshot(agent, Agent.from_spec, agent.spec)
    )
    background = Background(work, bench.seed, bench.workers > 0 and not block_cache.holds(name))

    def store(folder: Path) -> None:
        series, spent = background.result()
        bench.counter.add(spent.steps, spent.violations)
        write_json(folder / "series.json", series)

    def finish() -> Series:
        stored = json.loads(
            (block_cache.files(name, bench.counter, store) / "series.json").read_bytes()
        )
        return {kind: {float(k): f for k, f in levels.items()} for kind, levels in stored.items()}

    return finish


def _vary(bench: Bench, snapshot: Snapshot[Agent]) -> tuple[Series, StepCounter]:
    count, series = bench.settings.report_episodes, Series()
    with bench.envs(count) as envs:
        if (varied := snapshot.open()).shield is not None:
            series["threshold"] = {}
            for threshold in THRESHOLDS:
                varied.shield.threshold = threshold
                played = bench.play(envs, deployed(varied), count, Purpose.THRESHOLD_CURVE)
                series["threshold"][threshold] = bench.summarise(played)
        actor = deployed(snapshot.open())
        for kind, levels in NOISE_LEVELS.items():
            series[kind] = {
                level: bench.summarise(bench.play(envs, actor, count, noise={kind: level}))
                for level in levels
            }
    return series, bench.counter
