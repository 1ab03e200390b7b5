"""From a grid of params to the distinct stage runs that it needs."""

import io
import itertools
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import files_under
from saferl_core.common.records import DATA, STAGES
from saferl_core.common.task import Backend
from saferl_core.common.watchlist import CHANGES, watching
from saferl_core.common.workspace import Workspace
from saferl_core.config.params import Params
from saferl_core.config.reading import parse, read_yaml, with_values
from saferl_core.config.resolve import resolve
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import describe
from saferl_core.jobs.definition import Definition, key_of
from saferl_core.jobs.stages import PIPELINE

MAX_TRIALS = 10_000  # more is a mistyped range


@dataclass(frozen=True)
class Trial:
    name: str
    params_text: str
    params: Params
    backend: Backend


@dataclass(frozen=True)
class Step:
    """One run of one stage. Trials whose keys agree share it."""

    stage: str
    key: str
    inputs: dict[str, str]  # upstream stages and their keys
    params_text: str
    gpus: int
    is_compiled: bool  # its simulator, which a worker then compiles once for all trials


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        try:
            values = YAML(typ="safe", pure=True).load(f"[{text}]")
        except YAMLError:
            values = None
        if not values or key in grid:
            raise SaferlError(f"Cannot read -S {assignment}. Give each key once, as seed=0,1,2.")
        grid[key] = values
    return grid


def make_trials(grid: dict[str, list[Any]]) -> list[Trial]:
    """Every combination, all validated before any work."""
    combinations = list(itertools.islice(itertools.product(*grid.values()), MAX_TRIALS + 1))
    if len(combinations) > MAX_TRIALS:
        raise SaferlError(f"A sweep has at most {MAX_TRIALS:,} trials. Split this one.")
    base, trials, tasks = read_yaml(Path("params.yaml")), [], {}
    for combination in combinations:
        values = dict(zip(grid, combination, strict=True))
        name = (
            " ".join(f"{k}={v}" for k, v in values.items() if len(grid[k]) > 1 or k == "method")
            or "sweep"
        )
        try:
            # The driver publishes the results, so a node needs no way to reach MLflow.
            content = with_values(base, values | {"runtime.tracking": False})
            written = parse(content)
            if (env := repr(written.env)) not in tasks:
                with watching(Workspace.here().state, written.env.id):
                    tasks[env] = describe(written.env, logs=written.sample.files)
            params = resolve(written, tasks[env])
        except SaferlError as error:
            raise SaferlError(f"Trial {name}: {error}") from error
        YAML(typ="safe", pure=True).dump(content, text := io.StringIO())
        trials.append(Trial(name, text.getvalue(), params, backend_of(tasks[env])))
    return trials


def take_snapshot(trials: Sequence[Trial], snapshot: Path) -> None:
    """Copy what git would, and every dependency, so that later edits cannot reach a trial."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(listing, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise SaferlError("A sweep snapshots a git repository. Run git init here first.")
    paths = {CHANGES, *(Path(name) for name in listed.stdout.split("\0") if name)}
    for trial, stage in itertools.product(trials, PIPELINE):
        paths.update(Definition.load(stage, trial.params).deps)
    left_out = [DATA / stage for stage in STAGES] + [
        Path(n) for n in ("dvc.lock", "params.yaml", ".dvc", ".saferl")
    ]
    if snapshot.exists():
        shutil.rmtree(snapshot)
    for path in paths:
        if path.is_absolute() or ".." in path.parts:
            raise SaferlError(f"{path} lies outside the project, which a sweep copies. Move it in.")
        for file in files_under(path) if not any(map(path.is_relative_to, left_out)) else ():
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, snapshot / file)


def steps_of(trial: Trial, snapshot: Path) -> list[Step]:
    keys: dict[str, str] = {}
    steps = []
    for stage in PIPELINE:
        definition = Definition.load(stage, trial.params, snapshot)
        inputs = {name: keys[name] for name in stage.upstream}
        stand_ins = {DATA / name: key for name, key in inputs.items()}
        keys[stage.name] = key_of(definition.ingredients(trial.params, snapshot, stand_ins))
        gpus = int(trial.params.device == "cuda")
        steps.append(
            Step(
                stage.name,
                keys[stage.name],
                inputs,
                trial.params_text,
                gpus,
                trial.backend.is_compiled,
            )
        )
    return steps
