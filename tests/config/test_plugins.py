"""A class of the user's in each slot."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from saferl_core.api import SaferlError, load_agent, run
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.project.scaffold import init_project
from saferl_core.runtime.checkpoints import Checkpoints
from tests.harness import ROOT, SMALL, Project, finish, online_job, settle, toy, train

OWN = {"plugin.source": str(ROOT / "tests")}
TINY = SMALL | {"sample.steps": 300, "online.steps": 40, "pretrain.updates": 4, "iql.updates": 4}
TINY |= {"online.evaluations": 0, "runtime.tracking": False}


def own(slot, name):
    return OWN | {slot: f"tests.own_classes:{name}"}


def test_a_learner_of_ones_own_learns_notes_its_figures_and_resumes_whole(tmp_path):
    values = toy("Bandit") | own("online.learner", "Bandit") | {"method": "sac"}
    values |= {"online.steps": 300, "sac.width": 16, "plugin.kwargs": {"rate": 0.02}}
    whole, broken = train(values), online_job(values)
    assert whole.agent.predict([0]).action == 2 and whole.curve.points[-1]["baseline"] > 0.5
    while broken.done < 200:
        broken.advance()
    Checkpoints(tmp_path).save(broken)
    Checkpoints(tmp_path).restore(resumed := online_job(values))
    assert resumed.learner.seen == broken.learner.seen and resumed.learner.rate == 0.02
    assert finish(resumed).learner.baseline == whole.learner.baseline
    np.testing.assert_array_equal(resumed.replay.table.action, whole.replay.table.action)


@pytest.mark.parametrize(
    ("method", "name", "needed"),
    [("sac", "Toll", False), ("sac", "Said", True), ("lagrangian", "Unsaid", True)],
)
def test_a_penalty_gets_offline_data_only_if_it_needs_a_critic(method, name, needed):
    params, _ = settle(toy("Ledge") | own("penalty.type", name) | {"method": method})
    assert params.needs_critic == bool(params.sample.steps) == needed


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (OWN | {"online.learner": "nowhere:Mine"}, "no module 'nowhere'.*plugin.source"),
        (own("online.learner", "Bandt"), "Did you mean Bandit"),
        (own("online.learner", "Toll"), "must subclass saferl_core.api.Learner"),
        ({"online.learner": "sak"}, "Did you mean sac"),
        (own("online.learner", "Bandit") | {"plugin.kwargs": {"rte": 1}}, "rte.*They take: rate"),
        (own("online.learner", "Bandit") | {"plugin.kwargs": {"rate": "a"}}, "default is 0.03"),
        (own("penalty.type", "Column"), r"Column.on_reward returned \[\d+, 1\]"),
        (own("penalty.type", "Unsaid") | {"method": "sac"}, "needs_critic = True"),
        (own("online.learner", "NanSac"), "NanSac.actor_loss returned NaN"),
        (own("critic.source", "NanCritic"), "NanCritic.critic_loss returned NaN"),
        (own("critic.source", "NanCritic") | {"critic.type": "iqn"}, "for scalar critics"),
        (own("iql.learner", "SquareIql"), r"returned \[256, 256\]. Return a tensor \[256\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_it_is_named_before_any_sampling(tmp_path, values, message):
    with pytest.raises(SaferlError, match=message):
        run(with_values({}, toy("Ledge") | TINY | values), tmp_path)
    assert not (tmp_path / "data").exists()


@pytest.mark.usefixtures("no_plots")
def test_an_edit_or_a_key_reruns_only_the_stages_that_use_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("methods").mkdir()
    for name in ("actor", "critic"):
        shutil.copy(ROOT / "docs/examples/tail.py", f"methods/{name}.py")
    values = toy("Ledge") | TINY | {"plugin.source": "methods", "plugin.name": "mine"}
    values |= {"online.learner": "actor:GentleSac", "critic.source": "critic:LogisticCritic"}

    def spared(**changes):
        run(with_values({}, values | changes), ".")
        return re.findall(r"(\w+): finished already", capsys.readouterr().out)

    first_two = ["sample_offline", "pretrain_critic_recovery"]
    assert not spared() and len(spared(**{"plugin.name": "renamed"})) == 4
    assert spared(**{"plugin.kwargs": {"effort": 1}}) == first_two
    assert Workspace.here().record("train_online").params["plugin.kwargs.effort"] == 1
    for name, expected in (("actor", first_two[:1]), ("critic", first_two[:1])):
        with Path(f"methods/{name}.py").open("a") as code:
            code.write("EDITED = True\n")
        assert spared() == expected
    shutil.rmtree("methods")
    assert load_agent("data/train_online/agent.safetensors", unfit=True).predict([0]).action.size


@pytest.mark.guard
def test_the_manuals_sweep_gives_a_row_for_each_setting_under_the_users_name(tmp_path):
    init_project(tmp_path / "paper", install=False)
    made = Project(tmp_path / "paper")
    (made.root / "methods").mkdir()
    shutil.copy(ROOT / "docs/examples/tail.py", made.root / "methods")
    shutil.copy(ROOT / "tasks/kiln.py", made.root / "tasks")
    values = {"method": "sac_pid", "env.id": "kiln:Kiln", "env.violation_ends_episode": False}
    values |= {"plugin.name": "tail_pid", "plugin.source": "methods"}
    values |= {"penalty.type": "tail:TailLimit", "env.max_episode_steps": 10, "online.steps": 200}
    made.set(values | {"iql.updates": 0, "evaluate.episodes": 4, "evaluate.video_episodes": 0})
    made.run("saferl", "sweep", "-S", "plugin.kwargs.quantile=0.5,0.9", "-S", "seed=0,1")
    made.run("saferl", "compare")
    rows = list(csv.DictReader((made.root / "comparison/table.csv").read_text().splitlines()))
    assert [row["run"] for row in rows] == ["tail_pid quantile=0.5", "tail_pid quantile=0.9"]
    for row in rows:
        assert float(row["return_lower95"]) < float(row["return"]) < float(row["return_upper95"])
    assert all("train/cost_quantile" in run.data.metrics for run in made.runs())
    assert {path.suffix for path in (made.root / "comparison").iterdir()} >= {".pdf", ".tex"}
    curves = list(csv.DictReader((made.root / "comparison/curves.csv").read_text().splitlines()))
    assert {row["curve"] for row in curves} == {"return", "cost", "violations"}
