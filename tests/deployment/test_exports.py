"""What may leave the project, and that ONNX and C do what Python does."""

import ctypes
import json
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks import faults
from saferl_core.agent.storage import save_agent
from saferl_core.api import (
    SaferlError,
    ShieldWrapper,
    load_agent,
    load_shield,
    read_transitions,
    run,
)
from saferl_core.common.task_matching import require_same_limits
from saferl_core.common.user_code import forget_user_code
from saferl_core.common.workspace import Workspace
from saferl_core.config.reading import with_values
from saferl_core.datasets.past import first_inputs
from saferl_core.deployment.onnx_export import export_onnx
from saferl_core.deployment.release import release
from tests.harness import ROOT, SMALL_KILN, cli, online_job, settle
from tests.mock import edit_the_task
from tests.toys import Cart

SECRET = "operator:hunter2"
ODD_NAME = "speed */ #error\n/* ??/"
VALUES = faults.PARAMS | {
    "env.names": ["place", ODD_NAME],
    "env.window": 2,
    "env.max_action_change": [0.4],
    "env.safe_action": [-0.75],
    "env.kwargs": {"folder": SECRET, "starts": 1000},
    "shield.type": "blend",
    "runtime.tracking": True,
}
AGENT, GCC = (
    "data/train_online/agent.safetensors",
    ["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic-errors"],
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With a crash that broke no limit, so its twin is not trusted."""
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        faults.make_project(folder)
        Path(SECRET).mkdir()
        Path(SECRET, "faults.json").write_text('{"100": "crash"}')
        assert not run(with_values({}, VALUES | {"pretrain.updates": 1}), ".")["twin"]["trusted"]
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "project", symlinks=True))


def metadata(path):
    return {note.key: note.value for note in onnx.load(path).metadata_props}


def built(folder, *options):
    library = Path(folder, f"saferl{len(list(Path(folder).iterdir()))}.so").resolve()
    subprocess.run(
        [*GCC, *options, "-shared", "-fPIC", f"{folder}/saferl.c", "-lm", "-o", library], check=True
    )
    return ctypes.CDLL(library)


def test_an_unfit_model_is_neither_exported_nor_acts_unless_the_user_says_so():
    for flags in ((), ("--shield",), ("--agent", AGENT), ("--register", "cart"), ("--c", "out")):
        with pytest.raises(SaferlError, match=r"Nothing was exported.*NOT FIT.*--unfit"):
            cli("export", *flags)
    assert not Path("policy.onnx").exists() and not Path("out").exists()
    past = {"history": np.zeros((2, 1)), "readings": np.zeros((2, 2))}
    for use in (
        lambda **how: load_agent(AGENT, **how).predict([0, 0], **past),
        lambda **how: load_shield(AGENT, **how).filter([0, 0], [0], **past),
        lambda **how: ShieldWrapper(Cart(), AGENT, **how),
    ):
        with pytest.raises(SaferlError, match=r"failed its validation.*unfit=True"):
            use()
        assert use(unfit=True)
    with pytest.raises(SaferlError, match=r"env.window 2. Pass readings="):
        load_agent(AGENT, unfit=True).predict([0, 0], past["history"])


def test_an_export_has_its_verdict_no_secret_and_the_safe_action_and_replaces_only_its_like():
    cli("export", "--unfit")
    assert metadata("policy.onnx")["saferl.verdict"].startswith("NOT FIT")
    assert (
        json.loads(json.loads(metadata("policy.onnx")["saferl.task"])["kwargs"])["starts"] == 1000
    )
    leaving = [Path("policy.onnx"), *Path("data").rglob("*"), *Path(".saferl/mlflow").rglob("*")]
    assert not [path for path in leaving if path.is_file() and b"hunter2" in path.read_bytes()]
    inputs = {
        "obs": [[np.nan, 0], [0, 0], [65535, 0]],
        "history": np.ones((3, 2, 1)),
        "readings": np.zeros((3, 2, 2)),
    }
    session = onnxruntime.InferenceSession("policy.onnx")
    action, risk, _ = session.run(None, {name: np.float32(value) for name, value in inputs.items()})
    assert action[0] == -0.75 and risk[0] == 1 and action[1] >= 0.6 and risk[1] < 1
    assert (action[2], risk[2]) == (-0.75, 1)
    Path("theirs.onnx").write_bytes(b"another tool's")
    for flags, message in (
        (("--shield",), "holds an agent"),
        (("--out", "theirs.onnx"), "did not write"),
    ):
        with pytest.raises(SaferlError, match=message):
            cli("export", "--unfit", *flags)


def test_an_export_notices_an_edited_task():
    Path("tasks/rig.py").write_text(Path("tasks/rig.py").read_text().replace("1.5 *", "1.4 *"))
    with pytest.raises(SaferlError, match=r"rig\.py has changed since sample_offline ran"):
        cli("export", "--unfit")


def test_no_stage_breaks_the_limit_on_changes():
    for path in [*Path("data").glob("*/[tr]*.parquet"), *Path("data/evaluate/traces").iterdir()]:
        steps = read_transitions(path)
        last = np.where(steps.step == 0, -0.75, np.roll(steps.action[:, 0], 1))
        assert 0 < np.abs(steps.action[:, 0] - last).max() <= 0.4, path


@pytest.mark.parametrize("alone", [True, False], ids=["shield", "agent"])
@pytest.mark.guard
def test_c_keeps_its_own_past_and_agrees_with_python_and_the_wrapper(alone):
    agent, rng = load_agent(AGENT, unfit=True), np.random.default_rng(0)
    past = np.zeros((500, 2, 1)), np.zeros((500, 2, 2))
    agent.shield.threshold = np.median(agent.predict(rng.normal(0, 0.3, (500, 2)), *past).risk)
    save_agent(agent, Path("halved"))
    cli("export", "--unfit", "--agent", "halved", "--c", "out", *["--shield"] * alone)
    library, shield = built("out"), load_shield("halved", unfit=True)
    assert library.saferl_self_test() == 0
    state, action, statuses = np.zeros(100, np.float32), np.zeros(1, np.float32), []

    def step(obs, proposed):
        return library.saferl_step(
            *(a.ctypes.data_as(ctypes.c_void_p) for a in (state, obs, proposed, action))
        )

    layout = agent.layout
    for obs in np.float32(rng.normal(0, 0.3, (30, 10, 2))):
        library.saferl_reset(state.ctypes.data_as(ctypes.c_void_p))
        inputs = first_inputs(layout, agent.task.actions, obs[:1])
        for now, then in zip(obs[:-1], obs[1:], strict=True):  # noqa: RUF007
            proposed, past = (
                np.float32(rng.uniform(-1, 1, 1)),
                (inputs[0, layout.actions], inputs[0, layout.readings]),
            )
            ours = shield.filter(now, proposed, *past) if alone else agent.predict(now, *past)
            statuses.append(step(now, proposed))
            assert statuses[-1] == ours.intervened and action == pytest.approx(
                ours.action, abs=2e-4
            )
            assert abs(action[0] - past[0][0]) <= 0.4
            inputs = np.hstack(layout.after(inputs, action[None], then[None]))
    assert set(statuses) == {0, 1}
    sound = np.zeros(2, np.float32)
    for options in ([], ["-O2", "-ffinite-math-only"], ["-Ofast", "-fsigned-zeros", "-w"]):
        library = built("out", *options)
        for faulty in (np.nan, np.inf, 65535):
            assert step(np.float32([0, faulty]), proposed) == -1 and action[0] == -0.75
            # Until the window of two holds sound readings again.
            assert [step(sound, proposed) == -1 for _ in range(3)] == [True, True, False]
        assert not alone or step(sound, np.float32([np.nan])) == 1
        assert library.saferl_self_test() == 0

    cli("export", "--unfit", "--agent", "halved", "--c", "out", "--prefix", "second")
    Path("both.c").write_text('#include "out/saferl.h"\n#include "out/second.h"\n')
    assert built("out", "both.c", "out/second.c").second_self_test() == 0

    code = Path("out/saferl.c").read_text()
    Path("out/saferl.c").write_text(
        re.sub(r"(layers_1_weight\S* = \{[\s{]*-?0x1\.)", r"\g<1>1", code, count=1)
    )
    assert built("out").saferl_self_test() != 0


def test_a_model_whose_range_lacks_zero_is_not_exported_without_a_safe_action():
    kiln = online_job(SMALL_KILN | {"method": "sac", "env.source": str(ROOT / "tasks")}).agent
    save_agent(kiln, Path("kiln"))  # this project's own safe action is for another task
    with pytest.raises(SaferlError, match=r"env.safe_action.*kiln:Kiln.*from \[0.0\] to \[10.0\]"):
        cli("export", "--agent", "kiln")


def test_a_model_from_another_project_keeps_its_own_period_and_safe_action(trained):
    agent = load_agent(AGENT)
    agent.task = agent.task.model_copy(update={"period": 0.25})
    save_agent(agent, Path(AGENT))
    Path("../here").mkdir()
    Path("../here/params.yaml").write_text("env: {id: 'rig:Cart', period: 9, safe_action: [0.5]}")
    with chdir("../here"):
        chosen = release(Workspace.here(), f"../project/{AGENT}", False, unfit=True)
    assert (chosen.period, chosen.model.safe_action.item()) == (0.25, -0.75)


def test_a_shield_is_refused_once_a_limits_function_has_been_edited():
    def task():
        forget_user_code()
        return settle(VALUES | {"env.limits": {"a": {"function": "rig:ahead", "high": 1}}})[1]

    edit_the_task(None, "\ndef ahead(state):\n    return state['place']\n")
    first = task()
    edit_the_task(None, "\nUNRELATED = 1\n")
    require_same_limits(task(), first, "saved")
    edit_the_task("return state['place']", "return state['place'] + 0.1")
    with pytest.raises(SaferlError, match="rig:ahead has been edited"):
        require_same_limits(task(), first, "saved")


def test_an_overflowing_lidar_is_a_fault():
    agent = load_agent(ROOT / "tests/fixtures/v1/point.safetensors")
    obs = np.zeros((2, agent.task.obs_size), np.float32)
    obs[0, agent.task.columns()["hazards_lidar"]] = 65535
    export_onnx(agent, Path("point.onnx"))
    action, risk, _ = onnxruntime.InferenceSession("point.onnx").run(None, {"obs": obs})
    assert risk[0] == 1 > risk[1] and not action[0].any()
