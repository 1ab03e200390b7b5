"""The docs' examples are the code that runs."""

import re
import runpy

from saferl_core import api
from tests.harness import ROOT


def test_the_api_page_lists_every_public_name_and_its_example_runs():
    page, names = (ROOT / "docs/api.md").read_text(), {}
    assert all(f"`{name}" in page for name in api.__all__)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["batch"]["obs"].shape == (50, 16, 60) and names["lidar"].shape[1] == 16


def test_the_penalty_walk_through_is_the_file_that_the_tests_train_with():
    assert (ROOT / "docs/examples/squared_risk.py").read_text() in (
        ROOT / "docs/methods.md"
    ).read_text()


def test_ppo_trains_inside_the_wrapper():
    example = runpy.run_path(str(ROOT / "docs/examples/shielded_ppo.py"))
    shield = ROOT / "tests/fixtures/v1/point.safetensors"
    env = api.ShieldWrapper(api.make_env(example["TASK"], bounds=[[9, 1, None]]), shield)
    assert example["violations_while_training"](env, 1) == 2048  # one rollout, every step outside


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
