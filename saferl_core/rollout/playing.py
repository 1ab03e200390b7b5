"""Playing an exact set of episodes."""

from collections.abc import Callable, Sequence

from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.rollout.actors import Actor
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.episodes import Episodes
from saferl_core.rollout.seeds import Purpose


def play(
    envs: Envs,
    actor: Actor,
    episodes: int,
    seed: int,
    purpose: Purpose,
    info_keys: Sequence[str] = (),
    watch: Callable[[Transitions], None] = lambda _: None,
    first: int = 0,
) -> Episodes:
    """Those numbered from `first` on."""
    collector = Collector(envs, seed, purpose, info_keys=info_keys)
    collector.started, collector.quota = first, first + episodes
    while not collector.exhausted:
        watch(collector.step(actor))
    table = collector.log.table()
    order = table["episode"].argsort()
    return {name: column[order] for name, column in table.items() if name != "end"}
