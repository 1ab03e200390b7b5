"""Time and memory of `saferl import`, for a folder of logs, and for one file of each format.

python -m benchmarks.importing [folder | .h5 .npz .parquet .csv]
"""

import subprocess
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
    began, peak, process = time.perf_counter(), 0, psutil.Popen(command, stdout=subprocess.DEVNULL)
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


def write_logs(folder, blocks):
    """Five logs of 10,000 rows for each block, with a clock and 19 other columns. Returns flags."""
    folder.mkdir()
    names, rng = [f"sensor {letter}" for letter in "abcdefghijklmnopq"], np.random.default_rng(0)
    for log in range(5 * blocks):
        columns = {name: rng.normal(size=BLOCK // 5).round(4) for name in [*names, "left", "right"]}
        table = pa.table({"t": (np.arange(BLOCK // 5) / 50)} | columns)
        pyarrow.csv.write_csv(table, folder / f"{log}.csv")
    return ["--obs", ",".join(names), "--action", "left,right", "--time-column", "t"]


def main():
    saferl = Path(sys.executable).with_name("saferl")
    for suffix in sys.argv[1:] or ("folder", ".h5", ".npz", ".parquet", ".csv"):
        results = []
        for blocks in (4, 40):
            with tempfile.TemporaryDirectory() as folder:
                source = Path(folder, f"log{suffix}")
                flags = (write_logs if suffix == "folder" else write)(source, blocks) or []
                results.append(
                    measured([saferl, "import", source, *flags, "--out", f"{folder}/out.parquet"])
                )
        (short, _), (long, peak) = results
        print(f"{suffix}: 2M rows in {long:.1f} s and {peak / 1e9:.2f} GB, ", end="")
        print(f"{long / short:.1f} x the time of 200,000")


if __name__ == "__main__":
    main()
