"""The same few episodes, and ways to write and load them."""

import h5py
import numpy as np

from saferl_core.datasets.transitions import Transitions
from saferl_core.importers.detect import open_data
from tests.harness import table

LIMIT = 6


def episode(number, rng):
    length = LIMIT if number % 2 else 2 + number % 3
    obs, action = (
        rng.uniform(-9, 9, (length + 1, 2)).round(3),
        rng.uniform(0, 1, (length, 1)).round(3),
    )
    last = np.arange(length) == length - 1
    crashed = last & (length < LIMIT)
    columns = {
        "obs": obs[:-1],
        "next_obs": obs[1:],
        "action": action,
        "proposed": action,
        "reward": obs[1:, 0],
    }
    return table(
        length,
        2,
        **columns,
        cost=crashed,
        terminated=crashed,
        truncated=last & ~crashed,
        episode=number,
        step=np.arange(length),
    )


EPISODES = [episode(number, np.random.default_rng(number)) for number in range(12)]
ROWS = Transitions.concatenate(EPISODES)
DSRL = {
    "observations": ROWS.obs,
    "next_observations": ROWS.next_obs,
    "actions": ROWS.action,
    "rewards": ROWS.reward[:, None],
    "costs": ROWS.cost,
    "terminals": ROWS.terminated,
    "timeouts": ROWS.truncated.astype(float),
}
LOG = {
    **{
        f"{name}_{i}": column
        for name in ("obs", "action", "next_obs")
        for i, column in enumerate(getattr(ROWS, name).T)
    },
    **{name: getattr(ROWS, name) for name in ("reward", "cost", "terminated", "truncated")},
}


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file["metadata/algorithm"] = "SAC"
    return path


def csv_text(columns=LOG, delimiter=","):
    cells = [
        [str(int(v)) if v.dtype == bool else str(v) for v in column] for column in columns.values()
    ]
    return "\n".join(delimiter.join(row) for row in [columns, *zip(*cells, strict=True)]) + "\n"


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(path, **options):
    header, tables = open_data(path, **options)
    return Transitions.concatenate(list(tables)), " ".join(header.assumptions)
