"""Small runs of the real thing: in this process, or through DVC in a copy of the project."""

import importlib
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML
from typer.testing import CliRunner

from saferl_core.api import Sampler, run
from saferl_core.cli.main import app
from saferl_core.common.records import STAGES
from saferl_core.config.reading import parse, read_yaml, with_values
from saferl_core.config.resolve import resolve
from saferl_core.datasets.transitions import Transitions
from saferl_core.rollout.factory import describe, make_envs
from saferl_core.training.first_steps import FirstSteps
from saferl_core.training.in_simulator import SimulatorTraining
from saferl_core.training.offline import OfflineTraining
from saferl_core.training.sampling import Sampling
from saferl_core.training.shielding import shield_source

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TINY_TWIN = {
    "critic.width": 16,
    "critic.twin.horizon": 3,
    "critic.twin.refits": [100],
    "critic.twin.dynamics_updates": 5,
    "critic.twin.recovery_updates": 4,
    "critic.twin.critic_updates": 5,
    "critic.twin.imagined_rows": 256,
    "critic.twin.when_poor": "continue",
    "pretrain.updates": 5,
}
SMALL = {
    "method": "dea_rrl",
    "sample.steps": 2000,
    "pretrain.updates": 30,
    "online.steps": 400,
    "online.evaluations": 1,
    "online.evaluation_episodes": 2,
    "iql.updates": 20,
    "evaluate.episodes": 4,
    "evaluate.report_episodes": 0,
    "evaluate.video_episodes": 0,
}
SMALL_POINT = SMALL | {"sample.steps": 60_000, "online.steps": 2000, "env.max_episode_steps": 200}
SMALL_KILN = SMALL | {"env.id": "kiln:Kiln", "env.max_episode_steps": 50}


def slow(*values):
    """Cases of a test that are left to `make test-slow`."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def toy(name):
    return {"env.id": f"tests.toys:{name}", "env.source": str(ROOT / "tests")}


def sampler(name, **options):
    return Sampler(f"tests.toys:{name}", source=str(ROOT / "tests"), **options)


def go(values, folder="."):
    return run(with_values({}, values), folder)


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def settle(values):
    written = parse(with_values({}, values))
    task = describe(written.env, logs=written.sample.files)
    return resolve(written, task), task


def finish(job):
    while not job.finished:
        job.advance()
    return job


def sampling_job(params, task):
    if params.sample.kind == "gentle":
        return FirstSteps(make_envs(task, params.env, 1), params.sample.steps, params.seed)
    return Sampling(make_envs(task, params.env, params.sample.envs), params.sample, params.seed)


def sample(params, task):
    return Transitions.concatenate(list(finish(sampling_job(params, task)).tables()))


def pretraining_job(params, task, data):
    torch.manual_seed(params.seed)
    return shield_source(params, task).pretrain(params.pretrain, data)


def iql_job(params, task, data):
    torch.manual_seed(params.seed)
    return OfflineTraining(params, task, data, None, None)


def pretrain(values, data=None):
    params, task = settle(values)
    return finish(pretraining_job(params, task, sample(params, task) if data is None else data))


def online_job(values, safety=None, offline=None):
    params, task = settle(values)
    torch.manual_seed(params.seed)
    pretrained = pretrain(values) if params.needs_critic and not safety else None
    envs = [make_envs(task, params.env, count) for count in (params.online.envs, 2)]
    safety = pretrained.agent.safety if pretrained else safety
    with TemporaryDirectory() as folder:
        if pretrained:
            pretrained.save(Path(folder))
        data = getattr(pretrained, "data", offline)
        return SimulatorTraining(params, safety, *envs, lambda: data, Path(folder))


def train(values):
    return finish(online_job(values))


def table(rows, obs_size=1, action_size=1, **columns):
    made = Transitions.zeros(rows, obs_size, action_size)
    for name, values in columns.items():
        getattr(made, name)[:] = values
    return made


def assert_same_rows(ours, theirs):
    assert list(ours.columns()) == list(theirs.columns())
    for name, column in ours.columns().items():
        np.testing.assert_array_equal(column, theirs.columns()[name], err_msg=name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stages_that_ran(output):
    """DVC starts them all."""
    started = (stage for stage in STAGES if f"Running stage '{stage}'" in output)
    return [stage for stage in started if f"{stage}: finished already" not in output]


class Project:
    """A copy of this project, with other params."""

    def __init__(self, root, values=None):
        self.root = root
        self.variables = dict(os.environ, PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
        self.variables["DVC_SITE_CACHE_DIR"] = str(root.parent / "dvc-site")
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)  # bytecode must not look like an edit
        if values is None:
            return
        for folder in ("saferl_core", "stages", "tasks"):
            shutil.copytree(
                ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        for file in (
            "dvc.yaml",
            "params.yaml",
            ".gitignore",
            ".dvcignore",
            "data/none",
            ".dvc/config",
            ".dvc/.gitignore",
        ):
            (root / file).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / file, root / file)
        self.set(values)
        self.run("git", "init", "-q")
        self.run("git", "config", "user.name", "test")
        self.run("git", "config", "user.email", "test@localhost")
        self.commit()

    def set(self, values):
        path = self.root / "params.yaml"
        YAML(typ="safe", pure=True).dump(with_values(read_yaml(path), values), path)

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "Snapshot")

    def start(self, *command, **variables):
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, fails=False, **variables):
        process = self.start(*command, **variables)
        output = process.communicate()[0]
        assert bool(process.returncode) == fails, output
        return output

    def repro(self, *arguments):
        """The stages that really ran."""
        return stages_that_ran(self.run("dvc", "repro", *arguments))

    def run_here(self, stages=STAGES):
        """Without DVC, and without paying for the imports again."""
        with chdir(self.root):
            for stage in stages:
                importlib.import_module(f"stages.{stage}").main()
        return self

    @property
    def metrics(self):
        return json.loads((self.root / "data/evaluate/metrics.json").read_text())

    def outputs(self, stages=STAGES):
        files = [
            f for stage in stages for f in (self.root / "data" / stage).rglob("*") if f.is_file()
        ]
        return {str(file.relative_to(self.root)): file.read_bytes() for file in files}

    def runs(self, experiment="saferl", uri=None):
        from mlflow import MlflowClient

        client = MlflowClient(uri or f"sqlite:///{self.root}/.saferl/mlflow/mlflow.db")
        return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
