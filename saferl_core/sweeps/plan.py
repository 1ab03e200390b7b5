"""From a grid of params to the distinct stage runs that it needs."""

import fnmatch
import io
import itertools
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from ruamel.yaml import YAML

from saferl_core.common.errors import SaferlError, one_line
from saferl_core.common.files import files_under
from saferl_core.common.records import DATA, STAGES
from saferl_core.config.params import Params
from saferl_core.config.reading import parse, read_yaml, with_values
from saferl_core.jobs.inputs import data_files_of, users_code_of
from saferl_core.jobs.stages import PIPELINE

MAX_TRIALS = 10_000  # more is a mistyped range
_NOT_COPIED = (
    *(f"{DATA}/{stage}" for stage in STAGES),
    "dvc.lock",
    "params.yaml",
    ".dvc",
    ".saferl",
)


@dataclass(frozen=True)
class Trial:
    name: str
    params_text: str
    written: Params


@dataclass(frozen=True)
class Step:
    """One run of one stage. Trials whose keys agree share it."""

    stage: str
    key: str
    inputs: dict[str, Path]  # the earlier stages' outputs
    params_text: str
    gpus: int
    is_compiled: bool  # its simulator, which a worker then compiles once for all trials


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """By the parser that DVC's own -S uses."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, values = _parse_assignment(assignment)
        if not values or key in grid:
            raise SaferlError(f"Cannot read -S {assignment}. Give each key once, as seed=0,1,2.")
        grid[key] = values
    if "env.id" in grid:
        grid["env.id"] = [task for pattern in grid["env.id"] for task in _matching(pattern)]
    return grid


def _matching(pattern: Any) -> list[Any]:
    if "*" not in str(pattern):
        return [pattern]
    from saferl_core.envs.safety_gym.family import TASKS  # it brings Gymnasium

    if not (found := fnmatch.filter(TASKS, pattern)):
        raise SaferlError(f"No listed task matches {pattern}. Write one as 'Safety*Velocity-v1'.")
    return found


def _parse_assignment(assignment: str) -> tuple[str, list[Any]]:
    key, _, text = assignment.partition("=")
    if not text or key.startswith("~"):
        return key, []
    try:
        (override,) = OverridesParser.create().parse_overrides([assignment])
        if not override.is_sweep_override():
            return override.key_or_group, [override.value()]
        return override.key_or_group, list(
            itertools.islice(override.sweep_iterator(), MAX_TRIALS + 1)
        )
    except HydraException as error:
        raise SaferlError(
            f"Cannot read -S {assignment} ({one_line(error, 80)}). Write seed=0,1,2 or "
            "seed=range(3), and put odd text in quotes."
        ) from error


def make_trials(grid: dict[str, list[Any]]) -> list[Trial]:
    """Every combination."""
    combinations = list(itertools.islice(itertools.product(*grid.values()), MAX_TRIALS + 1))
    if len(combinations) > MAX_TRIALS:
        raise SaferlError(f"A sweep has at most {MAX_TRIALS:,} trials. Split this one.")
    base, trials = read_yaml(Path("params.yaml")), []
    named = [key for key, values in grid.items() if len(values) > 1 or key == "method"]
    for combination in combinations:
        values = dict(zip(grid, combination, strict=True))
        name = " ".join(f"{key}={values[key]}" for key in named) or "sweep"
        try:
            # The driver publishes the results, so a node needs no way to reach MLflow.
            content = with_values(base, values | {"runtime.tracking": False})
            written = parse(content)
        except SaferlError as error:
            raise SaferlError(f"Trial {name}: {error}") from error
        YAML(typ="safe", pure=True).dump(content, text := io.StringIO())
        trials.append(Trial(name, text.getvalue(), written))
    return trials


def take_snapshot(trials: Sequence[Trial], snapshot: Path) -> None:
    """Copy what git would, and every input, so that later edits cannot reach a trial."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(listing, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise SaferlError("A sweep snapshots a git repository. Run git init here first.")
    if not Path("dvc.yaml").exists():
        raise SaferlError("There is no dvc.yaml here. Start a project with saferl init.")
    paths = {Path(name) for name in listed.stdout.split("\0") if name}
    for trial in trials:
        paths.update(_inputs_in_the_project(trial.written))
    if snapshot.exists():
        shutil.rmtree(snapshot)
    for path in paths:
        if any(map(path.is_relative_to, _NOT_COPIED)):
            continue
        for file in files_under(path):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, snapshot / file)


def _inputs_in_the_project(written: Params) -> set[Path]:
    """Git may ignore some of them."""
    files, project = set(), Path.cwd()
    for stage in PIPELINE:
        code = users_code_of(stage, written)
        stated = [*code.sources, *data_files_of(stage, written)]
        for path in stated:
            if path.is_absolute() or ".." in path.parts:
                raise SaferlError(
                    f"{path} lies outside the project, which a sweep copies. Move it in."
                )
        files.update(stated)
        inside = (file for file in code.named_files() if file.is_relative_to(project))
        files.update(file.relative_to(project) for file in inside)
    return files
