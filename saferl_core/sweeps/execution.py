"""Running one step, in a copy of the snapshot."""

import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import LifoQueue

from saferl_core.common.children import Child, Died
from saferl_core.common.errors import SaferlError, warn
from saferl_core.common.host import CORES_VARIABLE
from saferl_core.common.records import DATA
from saferl_core.common.workspace import PROJECT_VARIABLE
from saferl_core.sweeps.forking import STOP, Order, serve_orders
from saferl_core.sweeps.plan import Step


@dataclass(frozen=True)
class Folders:
    root: Path
    shared_state: Path  # the project's, with the store

    @property
    def snapshot(self) -> Path:
        return self.root / "snapshot"

    def work(self, key: str) -> Path:
        return self.root / "work" / key


def link_outputs(data: Path, results: Mapping[str, Path]) -> None:
    data.mkdir(parents=True, exist_ok=True)
    for stage, result in results.items():
        (data / stage).symlink_to(result)


class Workers:
    """A warm process for each of the steps that run at once."""

    def __init__(self, folders: Folders, count: int, cores: int) -> None:
        self._folders, self._cores = folders, cores
        self._all: list[Child] = []
        self._free: LifoQueue[Child | None] = LifoQueue()  # so that no more start than are needed
        for _ in range(count):
            self._free.put(None)

    def run(self, step: Step) -> Path:
        """Returns the folder with its outputs. Its parent holds only what is left of the work."""
        order = self._prepare(step)
        status = self._carry_out(order)
        lines = order.log.read_text("utf-8", "replace").strip().splitlines()
        if status:
            raise SaferlError(
                "\n  ".join([f"{step.stage} failed with status {status}:", *lines[-12:]])
            )
        for warning in (line for line in lines if line.startswith("warning: ")):
            warn(warning.removeprefix("warning: "))
        return (order.project / DATA / step.stage).rename(order.project.with_name("outputs"))

    def stop(self) -> None:
        """Each stage saves a checkpoint and ends."""
        for worker in self._all:
            with suppress(Died):  # its step says so
                worker.send(STOP)

    def close(self) -> None:
        for worker in self._all:
            worker.close()

    def _prepare(self, step: Step) -> Order:
        folders, work = self._folders, self._folders.work(step.key)
        for leftover in (project := work / "project", work / "outputs"):
            if leftover.exists():
                shutil.rmtree(leftover)
        shutil.copytree(folders.snapshot, project, copy_function=os.link)
        (project / "params.yaml").write_text(step.params_text, "utf-8")
        link_outputs(project / DATA, step.inputs)
        variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            "DVC_ROOT": str(work),  # checkpoints live there, and outlast the copy of the project
            CORES_VARIABLE: str(self._cores),
            PROJECT_VARIABLE: str(folders.shared_state),
        }
        return Order(step, project, variables, work / "log")

    def _carry_out(self, order: Order) -> int:
        worker = self._free.get()
        try:
            if worker is None:
                cure = "The same command goes on from here."
                worker = Child("A sweep's worker", cure, folder=self._folders.snapshot)
                worker.start(serve_orders)
                self._all.append(worker)
            worker.send(order)
            return int(worker.receive())
        except SaferlError:
            worker = None  # it has ended
            raise
        finally:
            self._free.put(worker)
