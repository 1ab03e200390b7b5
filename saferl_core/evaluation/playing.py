"""Playing the line-up, in blocks of episodes that a later evaluation can reuse."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.evaluation.lineup import Entrant
from saferl_core.evaluation.recorder import Recorder
from saferl_core.hardware.machine import Machine
from saferl_core.rollout.episodes import Episodes
from saferl_core.runtime.blocks import Arrays, BlockCache
from saferl_core.runtime.process import prepared
from saferl_core.runtime.progress import Progress

TRACED = ("online", "iql", "controller")
Prepare = Callable[[Machine, str], None]  # readies a machine for the entrant of this name


class Played(NamedTuple):
    episodes: Episodes
    first_steps: Transitions | None  # of its first episodes
    before_crashes: Transitions | None


def play_all(
    entrants: Sequence[Entrant], block_cache: BlockCache, prepare: Prepare
) -> Iterator[tuple[Entrant, Played]]:
    playing = (entrant for entrant in entrants if entrant.episodes)
    for (bench, at_once), together in groupby(playing, lambda e: (e.bench, e.at_once)):
        kept = block_cache.on_the_machine() if bench.is_the_machine else block_cache
        with ExitStack() as stack:
            opened = cache(partial(_open, stack, bench.envs, at_once))
            for entrant in together:
                blocks, size = [], bench.block_size(entrant.episodes)
                # A bar for each, as one episode on a machine outlasts hundreds in its twin.
                with Progress(f"evaluate {entrant.name}", entrant.episodes, "episodes") as progress:
                    for first in range(0, entrant.episodes, size):
                        count = min(size, entrant.episodes - first)
                        name = entrant.name, entrant.conditions, first, count
                        play = partial(_play_block, entrant, opened, prepare, first, count)
                        blocks.append(kept.arrays(name, bench.counter, play))
                        progress.update(first + count, {})
                yield entrant, _joined(blocks)


def _open(stack: ExitStack, make: Callable[[int], Envs], count: int) -> Envs:
    return stack.enter_context(make(count))


def _play_block(
    entrant: Entrant, opened: Callable[[], Envs], prepare: Prepare, first: int, count: int
) -> dict[str, Arrays]:
    envs, bench = opened(), entrant.bench
    if isinstance(envs, Machine):
        prepare(envs, entrant.name)
    while True:
        recorder = Recorder()
        watch = recorder if entrant.name in TRACED else lambda _: None
        with prepared(bench.seed):  # a twin's noise must not depend on what was played before
            played = bench.play(envs, entrant.driver(envs, first), count, watch=watch, first=first)
        if not (isinstance(envs, Machine) and envs.cut_short):  # or else it is played again
            return {"episodes": played} | {n: t.columns() for n, t in recorder.tables().items()}


def _joined(blocks: Sequence[dict[str, Arrays]]) -> Played:
    def table(name: str) -> Arrays:
        parts = [block[name] for block in blocks if name in block]
        return {c: np.concatenate([part[c] for part in parts]) for c in (parts[0] if parts else ())}

    steps = (table(name) for name in ("first_steps", "before_crashes"))
    return Played(table("episodes"), *(Transitions.from_columns(c) if c else None for c in steps))
