"""The docs' examples are the code that runs."""

import re
import runpy

import pytest
from gymnasium.wrappers import RescaleAction
from ruamel.yaml import YAML

from saferl_core import api
from saferl_core.agent.storage import save_agent
from saferl_core.config.reading import dotted
from tests.harness import ROOT, online_job, settle


def test_the_api_page_lists_every_public_name_and_its_example_runs():
    page, names = (ROOT / "docs/api.md").read_text(), {}
    assert all(f"`{name}" in page for name in api.__all__)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["batch"]["obs"].shape == (50, 16, 60) and names["lidar"].shape[1] == 16


@pytest.mark.parametrize("file", ["docs/examples/tail.py", "saferl_core/learners/focops.py"])
def test_the_plug_ins_in_the_manual_are_the_files_that_the_tests_train_with(file):
    assert (ROOT / file).read_text() in (ROOT / "docs/plugins.md").read_text()


@pytest.mark.slow
def test_ppo_crashes_the_kiln_only_without_the_wrapper(tmp_path):
    count = runpy.run_path(str(ROOT / "docs/examples/shielded_ppo.py"))["violations_while_training"]
    values = {"env.id": "kiln:Kiln", "sample.steps": 20_000, "pretrain.updates": 600}
    values |= {"critic.width": 32, "critic.learning_rate": 0.01, "critic.polyak": 0.1}
    save_agent(online_job(values).agent.with_task_policy(None), shield := tmp_path / "shield")
    # PPO starts near action 0, which this maps to a power that overheats the kiln.
    bare, guarded = (
        count(RescaleAction(env, -1, 1), 1)
        for env in (api.make_env("kiln:Kiln"), api.ShieldWrapper(api.make_env("kiln:Kiln"), shield))
    )
    assert bare > 20 and guarded == 0


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text().lower()
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
            assert anchor in anchors, f"{page.name}: {target}#{anchor}"


def test_the_task_walk_through_is_the_file_that_the_tests_train_on():
    assert (ROOT / "tasks/kiln.py").read_text() in (ROOT / "docs/tasks.md").read_text()


def test_the_walk_through_and_its_script_ask_for_the_same_runs():
    script, values = runpy.run_path(str(ROOT / "docs/examples/walkthrough.py")), {}
    edits = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL)
    for edit, name in zip(edits, ("LOGS", "CERTIFYING"), strict=True):
        values |= dotted(YAML(typ="safe").load(edit))
        assert settle(values)[0] == settle(dotted(script[name]))[0]
