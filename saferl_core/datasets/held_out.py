"""Setting some logs aside, to test a shield on."""

import numpy as np

from saferl_core.datasets.transitions import Table

HELD_OUT = "held_out.parquet"
_ONE_IN = 5  # of crash-free episodes is held out


def hold_out(steps: Table) -> tuple[Table, Table]:
    """The steps to learn from, and the others: every fifth safe episode and, as crashes are rare
    evidence, every other one with a violation. With too few, it is each one's last fifth."""
    steps = steps[steps.episode_order()]
    episodes, firsts, lengths = np.unique(steps.episode, return_index=True, return_counts=True)
    crashed = np.isin(episodes, steps.episode[steps.violated])
    if (~crashed).sum() >= _ONE_IN:
        chosen = [*episodes[~crashed][_ONE_IN - 1 :: _ONE_IN], *episodes[crashed][::2]]
        held = np.isin(steps.episode, chosen)
    else:
        held = np.arange(len(steps)) >= np.repeat(firsts + lengths - lengths // _ONE_IN, lengths)
    return steps[~held], steps[held]
