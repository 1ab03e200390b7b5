"""An agent that no longer matches its project is not exported."""

import shutil
from pathlib import Path

import pytest

from saferl_core.api import SaferlError
from saferl_core.common.workspace import Workspace
from saferl_core.jobs.freshness import require_fresh
from tests.budgets import BRIEF_RUN, TINY
from tests.harness import SMALL_KILN, cli


@pytest.mark.usefixtures("elsewhere", "no_plots")
def test_an_export_notices_another_checkpoint_or_a_new_log(project, monkeypatch):
    made = project(BRIEF_RUN | {"env.id": "kiln:Kiln", "iql.updates": 2, "iql.files": "logs"})
    monkeypatch.chdir(made.root)
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("obs_0,obs_1,action_0,reward\n" + "1,2,3,4\n" * 3)
    made.run_here()
    shutil.copy("logs/a.csv", "logs/b.csv")
    with pytest.raises(SaferlError, match=r"logs/b\.csv is new"):
        cli("export", "--agent", "iql")
    made.set({"evaluate.checkpoint": "snapshot_1"})
    with pytest.raises(SaferlError, match=r"evaluate\.checkpoint latest, but it is now snapshot_1"):
        cli("export")


def test_export_refuses_a_stale_agent(project, monkeypatch):
    made = project(SMALL_KILN | TINY).run_here()
    monkeypatch.chdir(made.root)

    def check():
        require_fresh(Workspace.here(), "train_online")

    made.set({"evaluate.episodes": 9})
    check()
    made.set({"pretrain.updates": 3})
    with pytest.raises(SaferlError, match=r"pretrain\.updates 2, but it is now 3.*--agent data/"):
        check()
    made.run_here(["pretrain_critic_recovery"])
    with pytest.raises(SaferlError, match="has run again since train_online did"):
        check()
    shutil.rmtree("data/pretrain_critic_recovery")
    with pytest.raises(SaferlError, match="has not finished"):
        check()
