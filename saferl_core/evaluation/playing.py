"""Playing the line-up, in blocks of episodes that a later evaluation can reuse."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.envs.machine.owner import Machine
from saferl_core.envs.machine.trials import Trials
from saferl_core.evaluation.lineup import Entrant
from saferl_core.evaluation.pieces import Arrays, Pieces
from saferl_core.evaluation.recorder import Recorder
from saferl_core.rollout.episodes import Episodes
from saferl_core.runtime.process import prepared
from saferl_core.runtime.progress import Progress

TRACED = ("online", "iql", "controller")


class Played(NamedTuple):
    episodes: Episodes
    first_steps: Transitions | None  # of its first episodes
    before_crashes: Transitions | None


def play_all(
    entrants: Sequence[Entrant], pieces: Pieces, prepare: Callable[[Machine], Trials | None]
) -> Iterator[tuple[Entrant, Played]]:
    """`prepare` readies a machine, and gives the online agent's record on it."""
    done, total = 0, sum(entrant.episodes for entrant in entrants)
    playing = (entrant for entrant in entrants if entrant.episodes)
    with Progress("evaluate", total, "episodes") as progress:
        for (bench, at_once), together in groupby(playing, lambda e: (e.bench, e.at_once)):
            kept = pieces.on_the_machine() if bench.is_the_machine else pieces
            with ExitStack() as stack:
                opened = cache(partial(_open, stack, bench.envs, at_once, prepare))
                for entrant in together:
                    blocks, size = [], bench.block_size(entrant.episodes)
                    for first in range(0, entrant.episodes, size):
                        count = min(size, entrant.episodes - first)
                        name = entrant.name, entrant.conditions, first, count
                        play = partial(_play_block, entrant, opened, first, count)
                        blocks.append(kept.arrays(name, bench.tally, play))
                        progress.update(done := done + count, {})
                    yield entrant, _joined(blocks)


def _open(
    stack: ExitStack,
    make: Callable[[int], Envs],
    count: int,
    prepare: Callable[[Machine], Trials | None],
) -> tuple[Envs, Trials | None]:
    envs = stack.enter_context(make(count))
    return envs, prepare(envs) if isinstance(envs, Machine) else None


def _play_block(
    entrant: Entrant, opened: Callable[[], tuple[Envs, Trials | None]], first: int, count: int
) -> dict[str, Arrays]:
    (envs, trials), bench, recorder = opened(), entrant.bench, Recorder()
    if isinstance(envs, Machine):
        envs.driver, envs.trials = entrant.name, trials if entrant.name == "online" else None
    watch = recorder if entrant.name in TRACED else lambda _: None
    with prepared(bench.seed):  # a twin's noise must not depend on what was played before
        episodes = bench.play(envs, entrant.driver(envs, first), count, watch=watch, first=first)
    return {"episodes": episodes} | {name: t.columns() for name, t in recorder.tables().items()}


def _joined(blocks: Sequence[dict[str, Arrays]]) -> Played:
    def table(name: str) -> Arrays:
        parts = [block[name] for block in blocks if name in block]
        return {c: np.concatenate([part[c] for part in parts]) for c in (parts[0] if parts else ())}

    steps = (table(name) for name in ("first_steps", "before_crashes"))
    return Played(table("episodes"), *(Transitions.from_columns(c) if c else None for c in steps))
