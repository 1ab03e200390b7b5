"""Runs tables of docs/results.md, and writes them into that page.

    python -m benchmarks.results NAME... [--jobs N] [--seeds N...]

Started again, it goes on where it stopped. Each finished run's metrics stay in comparison/figures.
Delete that folder to measure anew.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.markdown import render
from benchmarks.tables import TABLES
from saferl_core.api import run
from saferl_core.common.files import write_json
from saferl_core.common.machine import CORES_VARIABLE, cores

PAGE, OUT = Path("docs/results.md"), Path("comparison")
BARE = {
    "iql.updates": 0,
    "evaluate.report_episodes": 0,
    "evaluate.video_episodes": 0,
    "runtime.tracking": False,
}


def params_of(table, row, seed):
    data = {"iql.files": str(OUT / "data" / f"seed-{seed}")} if table.sources else {}
    return BARE | table.params | row.params | data | {"seed": seed}


def gather(table, seed):
    """The replays of its sources, from first steps to last, so that their costs are mixed."""
    for number, source in enumerate(table.sources):
        if not (file := OUT / "data" / f"seed-{seed}" / f"{number}.parquet").exists():
            params = BARE | table.params | source | {"seed": seed, "evaluate.episodes": 0}
            run(params, folder := OUT / "work" / f"sources-{seed}")
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / "data/train_online/replay.parquet", file)


def file_of(params):
    digest = hashlib.sha256(json.dumps(params, sort_keys=True).encode()).hexdigest()
    return OUT / "figures" / f"{digest[:16]}.json"


def measure(name, seed):
    """One folder serves all rows, so each reruns only the stages that differ."""
    table = TABLES[name]
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True).strip()
    gather(table, seed)
    for row in table.rows:
        if seed not in (row.seeds or table.seeds):
            continue
        if not (file := file_of(params := params_of(table, row, seed))).exists():
            start = time.monotonic()
            metrics = run(params, OUT / "work" / f"{name}-{seed}")
            minutes = (time.monotonic() - start) / 60
            write_json(file, metrics | {"params": params, "commit": commit, "minutes": minutes})


def finished(table, row):
    files = [file_of(params_of(table, row, seed)) for seed in table.seeds]
    return [json.loads(file.read_bytes()) for file in files if file.exists()]


def write(name):
    table, page = TABLES[name], PAGE.read_text("utf-8")
    rows = [(row, finished(table, row)) for row in table.rows]
    if missing := [row.label for row, runs in rows if not runs]:
        raise SystemExit(f"{PAGE} stays as it is, since {missing[0]} of {name} has not run.")
    text = render(table.columns, rows)
    place = re.search(rf"<!-- table {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
    if place is None:
        raise SystemExit(f"{PAGE} needs the lines <!-- table {name} --> and <!-- end -->.")
    PAGE.write_text(page[: place.start(1)] + text + page[place.end(1) :], "utf-8")
    print(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="+", choices=TABLES)
    parser.add_argument("--jobs", type=int, default=cores(), help="runs at once, on one core each")
    parser.add_argument("--seeds", type=int, nargs="*", help="run only these; none just writes")
    given = parser.parse_args()
    os.environ[CORES_VARIABLE] = "1"
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        work = [
            pool.submit(measure, name, seed)
            for name in given.names
            for seed in TABLES[name].seeds
            if given.seeds is None or seed in given.seeds
        ]
        for job in work:
            job.result()
    for name in given.names:
        write(name)


if __name__ == "__main__":
    main()
