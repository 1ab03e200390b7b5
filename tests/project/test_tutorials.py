"""The tutorials' files and commands, in a project outside the checkout."""

import csv
import re
import shlex
import shutil

import pytest
from ruamel.yaml import YAML

from saferl_core.config.reading import dotted
from saferl_core.project.scaffold import init_project
from tests.harness import ROOT, Project

pytestmark = pytest.mark.slow
BRIEFLY = {"online.steps": 2000, "evaluate.episodes": 2, "online.evaluations": 0}


def blocks(page, language):
    text = (ROOT / f"docs/tutorial-{page}.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(page, project, changes):
    """Returns all that the commands said."""
    (edit,) = blocks(page, "yaml")
    project.set(dotted(YAML(typ="safe").load(edit)) | changes)
    commands = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return "".join(project.run(*shlex.split(command)) for command in commands)


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@localhost")
    init_project(tmp_path / "project", install=False, upgrade=False)
    return Project(tmp_path / "project")


def test_from_an_idea_to_a_table(new_project):
    (new_project.root / "methods").mkdir()
    (new_project.root / "methods/tail.py").write_text(blocks("method", "python")[0])
    assert "OmniSafe" in follow("method", new_project, BRIEFLY)
    heading, _, *rows = (new_project.root / "comparison/table.md").read_text().splitlines()
    assert "TailLimit" in heading and "pid" in heading
    assert [row.count("n=2") for row in rows] == [2, 2]
    with (new_project.root / "comparison/seeds.csv").open() as seeds:
        assert len(list(csv.DictReader(seeds))) == 8


def test_from_a_simulator_to_a_certified_machine(new_project):
    shutil.copy(ROOT / "tasks/quadrotor.py", new_project.root / "tasks")
    assert "online: FIT to use" in follow("simulator", new_project, {})
    metrics = new_project.metrics
    assert metrics["total"] == {"steps": 1800, "violations": 0}
    assert metrics["online"]["return"] > 1.5 * metrics["controller"]["return"]
    assert "on the machine" in (new_project.root / "firmware/saferl.h").read_text()
