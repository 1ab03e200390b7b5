"""Time and memory of the default `dvc repro`, against 30,000 Stable-Baselines3 SAC updates.

    python -m benchmarks.default_run

Run it on a quiet machine, in a fresh clone: a cached stage would take no time. To compare two
methods or commits, start it in two clones at the same moment.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def sb3_budget():
    """In its own process, so that it takes nothing from the run."""
    code = (
        "from benchmarks.baseline import *; print(seconds_each({'': sb3_updates()}, rounds=7)[''])"
    )
    return 30_000 * float(subprocess.check_output([sys.executable, "-c", code]))


def measured(command):
    """Wall-clock seconds, and the peak of the memory summed over all of its processes."""
    began, peak, process = time.perf_counter(), 0, psutil.Popen(command)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):  # one ended while we were counting
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed.")
    return time.perf_counter() - began, peak


def main():
    if Path(".dvc/cache").exists():
        sys.exit("This project has a DVC cache. Run the benchmark in a fresh clone.")
    seconds, peak = measured(["dvc", "repro"])
    budget = sb3_budget()
    print(f"the run: {seconds:.0f} s and {peak / 1e9:.2f} GB")
    print(f"30,000 Stable-Baselines3 updates: {budget:.0f} s; the run took {seconds / budget:.0%}")


if __name__ == "__main__":
    main()
