"""Time and memory of `saferl import`, for a folder of logs, and for one file of each format.

python -m benchmarks.importing [folder | .h5 .npz .parquet .csv .xlsx .mat lerobot d3rlpy | limits]
"""

import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.io

BLOCK = 50_000
USUAL_ROWS = {".xlsx": 10_000, ".mat": 100_000, "lerobot": 50_000, "d3rlpy": 100_000}


def measured(command, fails=False):
    """Wall-clock seconds, and the peak of its memory."""
    began, peak, process = time.perf_counter(), 0, psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.2)
    if bool(process.returncode) != fails:
        sys.exit(f"{' '.join(map(str, command))} ended with {process.returncode}.")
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


def write_other(path, rows):
    """A clock, six readings and an action. Returns flags."""
    values = np.random.default_rng(0).normal(size=(rows, 7)).round(4)
    columns = {"t": np.arange(rows) / 50} | dict(zip("abcdefu", values.T, strict=True))
    if path.suffix == ".xlsx":
        pa.table(columns).to_pandas().to_excel(path, index=False)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, columns, do_compression=True)
    elif path.name.endswith("d3rlpy"):
        with h5py.File(path, "w") as file:
            file["num_episodes"] = rows // 1000
            for n, run in enumerate(np.split(values, rows // 1000)):
                file[f"observations_{n}"], file[f"terminated_{n}"] = run[:, :6], False
                file[f"actions_{n}"] = file[f"rewards_{n}"] = run[:, 6:]
        return []
    else:
        for folder in ("meta", "data"):
            (path / folder).mkdir(parents=True)
        (path / "meta/info.json").write_text('{"features": {}}')
        for n, run in enumerate(np.split(values, rows // 1000)):
            frames = {"observation.state": run[:, :6].tolist(), "action": run[:, 6]}
            frames |= {"episode_index": [n] * 1000, "timestamp": columns["t"][:1000]}
            pyarrow.parquet.write_table(pa.table(frames), path / f"data/{n}.parquet")
        return []
    return ["--obs", "a,b,c,d,e,f", "--action", "u", "--time-column", "t"]


def write_past_the_limits(folder):
    """Small files that declare far more."""
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(folder / "sparse.xlsx")
    with zipfile.ZipFile(
        folder / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as file:
        file.writestr("xl/workbook.xml", bytes(600_000_000))
    scipy.io.savemat(folder / "packed.mat", {"a": {"b": np.zeros(70_000_000)}}, do_compression=True)
    with h5py.File(folder / "d3rlpy", "w") as file:
        file["num_episodes"] = 1
        file.create_dataset("observations_0", (10**9, 6), "f", chunks=(100, 6))
    write_other(folder / "lerobot", 1000)
    wide = pa.table({f"c{n}": pa.array([0], "int8") for n in range(100_001)})
    pyarrow.parquet.write_table(wide, folder / "lerobot/data/0.parquet")


def refusals(saferl):
    with tempfile.TemporaryDirectory() as folder:
        write_past_the_limits(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            seconds, peak = measured([saferl, "inspect", path], fails=True)
            print(f"{path.name}: refused in {seconds:.1f} s and {peak / 1e9:.2f} GB", flush=True)


def main():
    saferl = Path(sys.executable).with_name("saferl")
    for suffix in sys.argv[1:] or ("folder", ".h5", ".npz", ".parquet", ".csv", *USUAL_ROWS):
        if suffix == "limits":
            refusals(saferl)
            continue
        results, usual = [], USUAL_ROWS.get(suffix, 4 * BLOCK)
        for rows in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                source = Path(folder, f"log{suffix}")
                if suffix in USUAL_ROWS:
                    flags = write_other(source, rows)
                else:
                    flags = (write_logs if suffix == "folder" else write)(
                        source, rows // BLOCK
                    ) or []
                results.append(
                    measured([saferl, "import", source, *flags, "--out", f"{folder}/out.parquet"])
                )
        (short, _), (long, peak) = results
        print(f"{suffix}: {rows:,} rows in {long:.1f} s and {peak / 1e9:.2f} GB, ", end="")
        print(f"{long / short:.1f} x the time of {usual:,}", flush=True)


if __name__ == "__main__":
    main()
