"""Steps on a Ray cluster. Nodes share no disk, so files travel as archives."""

import importlib.util
import io
import logging
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from saferl_core.common.errors import SaferlError, interrupt_on_sigterm, one_line
from saferl_core.sweeps.execution import Folders, Workers
from saferl_core.sweeps.plan import Step

_RETRIES = 3  # after a lost worker or node; a stage's own failure is final


def _pack(folder: Path) -> bytes:
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", dereference=True) as archive:
        archive.add(folder, ".")
    return content.getvalue()


def _unpack(content: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(folder, filter="data")


def run_on_node(step: Step, snapshot: bytes, inputs: Mapping[str, bytes], cores: int) -> bytes:
    with TemporaryDirectory(prefix="saferl-") as scratch:
        folders = Folders(Path(scratch), Path(scratch, "state"))
        _unpack(snapshot, folders.snapshot)
        places = {stage: Path(scratch, "inputs", stage) for stage in inputs}
        for stage, content in inputs.items():
            _unpack(content, places[stage])
        with closing(Workers(folders, 1, cores)) as workers:
            return _pack(workers.run(replace(step, inputs=places)))


class Cluster:
    def __init__(self, address: str, folders: Folders) -> None:
        if importlib.util.find_spec("ray") is None:
            raise SaferlError("--ray-address needs the ray extra. Run: pip install ray")
        if address.startswith("ray://") and importlib.util.find_spec("grpc") is None:
            raise SaferlError("A ray:// address needs Ray's client. Run: pip install 'ray[client]'")
        import ray

        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise SaferlError(f"No Ray cluster answers at {address}: {one_line(error)}") from error
        interrupt_on_sigterm()  # Ray has put a handler of its own in place
        self._ray, self._folders = ray, folders
        self._pending: list[Any] = []
        self._snapshot = ray.put(_pack(folders.snapshot))
        self.cores = int(ray.cluster_resources().get("CPU", 1))

    def stop(self) -> None:
        for task in list(self._pending):
            self._ray.cancel(task)

    def run(self, step: Step) -> Path:
        ray, folders = self._ray, self._folders
        inputs = {stage: _pack(outputs) for stage, outputs in step.inputs.items()}
        remote = ray.remote(num_cpus=1, num_gpus=step.gpus, max_retries=_RETRIES)(run_on_node)
        if step.gpus and not ray.cluster_resources().get("GPU"):
            raise SaferlError("device is cuda, but the Ray cluster has no GPU. Set device to cpu.")
        self._pending.append(task := remote.remote(step, self._snapshot, inputs, 1))
        try:
            outputs = ray.get(task)
        except ray.exceptions.RayError as error:
            raise SaferlError(str(getattr(error, "cause", error))) from error
        finally:
            self._pending.remove(task)
        arriving = folders.work(step.key) / "outputs"
        if arriving.exists():
            shutil.rmtree(arriving)
        _unpack(outputs, arriving)
        return arriving
