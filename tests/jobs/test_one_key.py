"""After any one edit, DVC, `run` and a sweep serve what a fresh folder computes."""

import json
import random
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import mkdtemp

import pytest

from saferl_core.api import SaferlError, run
from saferl_core.common.records import STAGES
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import DEFAULTS, parse, read_yaml, with_values
from saferl_core.envs.settings import INERT_KEYS
from saferl_core.jobs.inputs import view_of
from saferl_core.jobs.plan import Plan
from saferl_core.jobs.stages import PIPELINE
from tests.budgets import BRIEF_RUN
from tests.harness import ROOT

TASK = """
from pathlib import Path
from toys import Cart

class Paid(Cart):
    def begin(self):
        super().begin()
        name = "stuoyal"[::-1] + "/" + str(self.np_random.integers(2))
        self.pay = float(Path(name).read_text())

    def react(self, action):
        reward, cost, ended = super().react(action)
        return 1 * reward + self.pay, float(self.place > 0.3), ended
"""
PLUGIN = """
from pathlib import Path
from saferl_core.api import Penalty

class Toll(Penalty):
    keys = {"size": 1.0}
    needs_critic = False

    def on_reward(self, steps):
        toll = float((Path(__file__).parent / "llot"[::-1]).read_text())
        return 1 * self.size * toll * steps.action[:, 0]
"""
LOG = "obs_0,obs_1,action_0,reward,cost\n" + "0,0.1,0.5,1,0\n0.1,0.2,-0.5,2,0\n"
VALUES = BRIEF_RUN | {
    "env.id": "paid:Paid",
    "env.violation_ends_episode": False,
    "penalty.type": "toll:Toll",
    "plugin.source": "methods",
    "iql.updates": 3,
    "iql.width": 8,
    "iql.files": "logs",
    "sample.steps": 400,
    "pretrain.updates": 2,
    "evaluate.episodes": 4,
}
EDITS = {
    "the task": ("tasks/paid.py", "1 * reward", "2 * reward"),
    "the task's data": ("layouts/0", "1", "7"),
    "the plug-in": ("methods/toll.py", "1 * self", "-1 * self"),
    "the plug-in's data": ("methods/toll", "5", "-9"),
    "needs_critic": ("methods/toll.py", "= False", "= True"),
    "no needs_critic": ("methods/toll.py", "= True", "= False"),
    "a data set": ("logs/a.csv", "0.5,1", "0.9,50"),
    "plugin.kwargs": {"size": -3.0},
    "penalty.cost_limit": 3,
    "sac.actor_learning_rate": 0.05,
    "iql.beta": 30,
    "evaluate.observation_noise": 0.5,
    "seed": 5,
}


def fill(folder):
    for name, text in {
        "tasks/toys.py": (ROOT / "tests/toys.py").read_text(),
        "tasks/paid.py": TASK,
        "layouts/0": "1",
        "layouts/1": "2",
        "methods/toll.py": PLUGIN,
        "methods/toll": "5",
        "logs/a.csv": LOG,
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def edit(made, name):
    if isinstance(change := EDITS[name], tuple):
        path = made.root / change[0]
        path.write_text(path.read_text().replace(*change[1:]))
    else:
        made.set({name: change})


def figures(metrics):
    return [metrics["online"]["return"], metrics["iql"]["return"], metrics["total"]["steps"]]


def fresh(made):
    """In a copy with the user's files alone."""
    folder = Path(mkdtemp(dir=made.root.parent))
    for name in ("tasks", "layouts", "methods", "logs"):
        shutil.copytree(made.root / name, folder / name)
    with chdir(folder):
        return figures(run(read_yaml(made.root / "params.yaml"), "."))


def by_run(made):
    with chdir(made.root):
        return figures(run(read_yaml(Path("params.yaml")), "runs/kept"))


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("count", [pytest.param(2, marks=pytest.mark.guard), len(EDITS)])
def test_dvc_run_and_a_sweep_agree_with_a_fresh_folder(project, request, count):
    """Each has a project of its own, or it would be served what another had computed."""
    projects = {name: project(VALUES, name) for name in ("dvc", "run", "sweep")}
    for made in projects.values():
        fill(made.root)
    chosen = random.Random(request.config.getoption("reseed")).sample(list(EDITS), count)
    for name in [None, *(name for name in EDITS if name in chosen)]:
        for made in projects.values() if name else ():
            edit(made, name)
        expected = fresh(projects["run"])
        assert by_run(projects["run"]) == expected, name
        projects["dvc"].repro()
        assert figures(projects["dvc"].metrics) == expected, name
        projects["sweep"].run("saferl", "sweep", "-S", "online.snapshots=1")
        # An edit that undoes another is served by the earlier row.
        rows = (row.data.metrics for row in projects["sweep"].runs())
        keys = ("online.return", "iql.return", "total.steps")
        assert expected in [[row[key] for key in keys] for row in rows], name
    assert projects["dvc"].repro() == []
    projects["dvc"].set({"evaluate.seed": 3})
    assert projects["dvc"].repro() == ["evaluate"]


def other_values(value):
    if isinstance(value, bool):
        return [not value]
    return [value * 2, value / 2, 1] if isinstance(value, int | float) else []


@pytest.mark.slow
@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_each_key_that_a_stage_can_read_is_in_its_key():
    """A stage is shown nothing else, so no other key can change its result."""
    fill(Path())
    values = VALUES | {"method": "dea_rrl"}
    workspace = Workspace.at(Path())
    run(with_values({}, values), ".")

    def seen_and_keys(values):
        plan = Plan(parse(with_values({}, values)), workspace)
        upstream = {name: workspace.data / name for name in STAGES}
        for stage in PIPELINE:
            seen = view_of(stage, plan.params).flat()
            seen = json.dumps({key: seen[key] for key in seen if key not in INERT_KEYS})
            yield seen, plan.inputs(stage, upstream).key

    before, tried = list(seen_and_keys(values)), 0
    resolved = Plan(parse(with_values({}, values)), workspace).params.flat()
    for key in DEFAULTS:
        for value in other_values(resolved[key]):
            try:
                after = list(seen_and_keys(values | {key: value}))
            except SaferlError:
                continue
            for (seen, old), (now, new) in zip(before, after, strict=True):
                assert (seen == now) == (old == new), key
            tried += 1
            break
    assert tried > 100


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_a_cost_limit_that_changes_the_method_reaches_every_stage():
    fill(Path())
    values = BRIEF_RUN | {"env.id": "paid:Paid", "env.violation_ends_episode": False}
    values |= {"method": "auto", "sample.steps": 400, "pretrain.updates": 2}
    run(with_values({}, values), ".")
    metrics = run(with_values({}, values | {"penalty.cost_limit": 3}), ".")
    assert Workspace.at(Path()).record("pretrain_critic_recovery").params["method"] == "sac_pid"
    assert metrics["offline_data"]["steps"] == 0


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_a_damaged_output_is_brought_back():
    fill(Path())
    run(params := with_values({}, VALUES), ".")
    whole = (agent := Path("data/train_online/agent.safetensors")).read_bytes()
    agent.write_bytes(b"")
    run(params, ".")
    assert agent.read_bytes() == whole
