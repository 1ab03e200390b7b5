"""Time and memory of `saferl import`, at 60 observations a row.

python -m benchmarks.importing
"""

import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

BLOCK = 50_000


def measured(command):
    """Wall-clock seconds, and the peak of its memory."""
    began, peak, process = time.perf_counter(), 0, psutil.Popen(command)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed.")
    return time.perf_counter() - began, peak


def block():
    rng = np.random.default_rng(0)
    obs = rng.random((BLOCK + 1, 60)).round(4).astype("f")
    return {
        "obs": obs[:-1],
        "next_obs": obs[1:],
        "action": obs[1:, :2],
        "reward": obs[1:, 0],
        "cost": (obs[1:, 1] > 0.99).astype("f"),
        "terminated": np.zeros(BLOCK, bool),
        "truncated": np.arange(BLOCK) % 1000 == 999,
    }


def write(path, blocks):
    arrays = block()
    if path.suffix in (".h5", ".npz"):
        whole = {name: np.concatenate([array] * blocks) for name, array in arrays.items()}
        if path.suffix == ".npz":
            return np.savez(path, **whole)
        with h5py.File(path, "w") as file:
            return file.update(whole)
    columns = {name: array for name, array in arrays.items() if array.ndim == 1}
    for name in ("obs", "next_obs", "action"):
        columns |= {f"{name}_{i}": column for i, column in enumerate(arrays[name].T)}
    table = pa.concat_tables([pa.table(columns)] * blocks)
    return (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(
        table, path
    )


def main():
    saferl = Path(sys.executable).with_name("saferl")
    for suffix in (".h5", ".npz", ".parquet", ".csv"):
        results = []
        for blocks in (4, 40):
            with tempfile.TemporaryDirectory() as folder:
                write(source := Path(folder, "log").with_suffix(suffix), blocks)
                results.append(
                    measured([saferl, "import", source, "--out", f"{folder}/out.parquet"])
                )
        (short, _), (long, peak) = results
        print(f"{suffix}: 2M rows in {long:.1f} s and {peak / 1e9:.2f} GB, ", end="")
        print(f"{long / short:.1f} x the time of 200,000")


if __name__ == "__main__":
    main()
