"""`saferl sweep`: every distinct step once, as soon as its inputs exist."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from saferl_core.common.errors import SaferlError
from saferl_core.common.machine import cores
from saferl_core.common.workspace import Workspace
from saferl_core.sweeps.cluster import Cluster
from saferl_core.sweeps.execution import Folders, Workers, link_outputs
from saferl_core.sweeps.plan import Step, make_trials, parse_grid, steps_of, take_snapshot
from saferl_core.tracking.results import publish_or_keep


def sweep(assignments: Sequence[str], jobs: int | None, ray_address: str | None) -> None:
    trials = make_trials(parse_grid(assignments))
    folders = Folders(Workspace.here().state / "sweeps")
    if any(trial.params.env.real for trial in trials):
        if ray_address or (jobs or 1) > 1:
            raise SaferlError("With env.real there is one machine. Drop -j and --ray-address.")
        jobs = 1
    try:
        lock = FileLock(folders.root / "lock").acquire(blocking=False)
    except Timeout:
        raise SaferlError("Another sweep is running in this project. Wait for it.") from None
    with lock, ExitStack() as held:
        take_snapshot(trials, folders.snapshot)
        plans = {trial.name: steps_of(trial, folders.snapshot) for trial in trials}
        run: Callable[[Step], None]
        stop: Callable[[], None]
        if ray_address:
            cluster = Cluster(ray_address, folders)
            jobs, run, stop = jobs or cluster.cores, cluster.run, cluster.stop
        else:
            jobs = min(jobs or cores(), len(plans))
            workers = held.enter_context(closing(Workers(folders, jobs, max(1, cores() // jobs))))
            run, stop = workers.run, workers.stop
        try:
            failures = _run_all(plans, folders, run, stop, jobs)
        except KeyboardInterrupt:
            raise SaferlError("Stopped. The same command goes on from here.") from None
    if failures:
        raise SaferlError("\n".join([f"{len(failures)} of {len(plans)} trials failed.", *failures]))
    print(f"All {len(plans)} trials are finished. See them with saferl compare or saferl ui.")


def _run_all(
    plans: dict[str, list[Step]],
    folders: Folders,
    run: Callable[[Step], None],
    stop: Callable[[], None],
    jobs: int,
) -> list[str]:
    waiting, failures = dict(plans), []
    errors: dict[str, BaseException] = {}
    running: dict[Future[None], str] = {}
    with ThreadPoolExecutor(jobs) as pool, ExitStack() as stack:
        stack.callback(stop)  # before the pool waits for its steps
        while waiting:
            for name, steps in list(waiting.items()):
                step = next((s for s in steps if not folders.result(s.key).exists()), None)
                if step is None:
                    _publish(name, waiting.pop(name), folders)
                elif step.key in errors:
                    del waiting[name]
                    failures.append(f"Trial {name}: {errors[step.key]}")
                    print(f"{name}: {step.stage} failed", flush=True)
                elif step.key not in running.values() and len(running) < jobs:
                    print(f"{name}: {step.stage}", flush=True)
                    running[pool.submit(run, step)] = step.key
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                if error := future.exception():
                    errors[key] = error
    return failures


def _publish(name: str, steps: list[Step], folders: Folders) -> None:
    with TemporaryDirectory() as data:
        link_outputs(Path(data), {step.stage: folders.result(step.key) for step in steps})
        publish_or_keep(Workspace(Path(data), Workspace.here().state), name)
    print(f"{name}: finished", flush=True)
