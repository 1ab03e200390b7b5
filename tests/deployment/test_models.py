import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

from saferl_core.agent.storage import save_agent
from saferl_core.api import SaferlError, ShieldWrapper, load_agent, load_shield, make_env
from saferl_core.deployment.onnx_export import export_onnx
from tests.harness import (
    ROOT,
    SMALL_KILN,
    online_job,
    pretrain,
    sample,
    settle,
    toy,
)
from tests.toys import Cart, Ledge
from tests.twins import REMEMBERS

RUN_ONNX = """
import sys
sys.modules.update(torch=None, saferl_core=None)  # any import of these now fails
import numpy, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
names = [output.name for output in session.get_outputs()]
obs = numpy.load("obs.npy")
assert len(session.run(None, {"obs": obs[:1]})[0]) == 1
numpy.savez("out.npz", **dict(zip(names, session.run(None, {"obs": obs}))))
"""
QUANTILE = {"critic.type": "iqn", "critic.fractions": "learned", "critic.measure": "wang"}


@pytest.fixture(scope="module")
def ledge_safety():
    values = {
        "sample.steps": 2000,
        "pretrain.updates": 250,
        "critic.width": 32,
        "critic.learning_rate": 0.01,
    }
    return pretrain(toy("Ledge") | values).agent.safety


@pytest.fixture(params=["recovery", "filter"])
def shield(tmp_path, ledge_safety, request):
    agent = online_job(toy("Ledge") | {"shield.type": request.param}, ledge_safety).agent
    save_agent(agent.with_task_policy(None), tmp_path / "shield.safetensors")
    return tmp_path / "shield.safetensors"


@pytest.mark.parametrize(
    "values",
    [
        {"sample.steps": 30_000, "sample.envs": 30},
        toy("Drift") | QUANTILE | {"method": "sqrl"},
        toy("DiscreteLedge"),
        toy("DiscreteLedge") | {"critic.type": "iqn", "method": "sqrl"},
    ],
    ids=[
        "lidar scalar",
        "continuous quantile filter",
        "discrete scalar",
        "discrete quantile filter",
    ],
)
@pytest.mark.slow
def test_onnx_gives_the_agents_actions_without_torch(tmp_path, values):
    values = {"method": "dea_rrl", "sample.steps": 500, "critic.width": 32} | values
    values["pretrain.updates"] = 40
    params, task = settle(values)
    agent, obs = (
        online_job(values).agent,
        sample(params, task).obs[:300],
    )
    agent.task_policy.encoder.observe(torch.from_numpy(obs))
    agent.shield.threshold = float(np.median(agent.predict(obs).risk))
    ours = agent.predict(obs)
    export_onnx(agent, tmp_path / "policy.onnx")
    np.save(tmp_path / "obs.npy", obs)
    subprocess.run([sys.executable, "-c", RUN_ONNX], cwd=tmp_path, check=True)
    theirs, clear = np.load(tmp_path / "out.npz"), np.abs(ours.risk - agent.shield.threshold) > 1e-5
    assert (
        list(theirs) == ["action", "risk", "intervened"] and 50 < ours.intervened[clear].sum() < 250
    )
    for name, expected in ours._asdict().items():
        np.testing.assert_allclose(theirs[name][clear].astype(float), expected[clear], atol=1e-4)
    assert str(ROOT).encode() not in (tmp_path / "policy.onnx").read_bytes()


@pytest.mark.slow
def test_the_registered_mlflow_model_predicts_in_another_process(project):
    made = project(SMALL_KILN | {"runtime.tracking": False, "env.safe_action": [0]}).run_here()
    made.variables["MLFLOW_REGISTRY_URI"] = f"sqlite:///{made.root}/registry.db"
    assert "with its shield" in made.run(
        "saferl", "export", "--unfit", "--out", "policy.onnx", "--register", "kiln"
    )
    script = """import mlflow, numpy
model = mlflow.pyfunc.load_model("models:/kiln/1")
actions = [model.predict(numpy.array([[50, 60]], kind))["action"] for kind in "fd"]
numpy.save("actions.npy", actions)
import pytest
for faulty, message in [([[50, numpy.nan]], "Entry 1 of row 0"), ([[1, 2, 3]], "rows of 2")]:
    with pytest.raises(ValueError, match=message):
        model.predict(numpy.array(faulty))"""
    made.run(
        "python",
        "-c",
        script,
        MLFLOW_TRACKING_URI=f"sqlite:///{made.root}/.saferl/mlflow/mlflow.db",
    )
    expected = (
        load_agent(made.root / "data/train_online/agent.safetensors", unfit=True)
        .predict(np.array([50, 60]))
        .action
    )
    np.testing.assert_allclose(
        np.load(made.root / "actions.npy").ravel(), [expected.item()] * 2, atol=1e-4
    )
    assert not list(made.root.rglob("*.pkl"))


@pytest.mark.parametrize("values", [5, 6])
def test_the_wrapper_overrules_only_risky_actions(shield, values):
    env = ShieldWrapper(
        Ledge() if values == 6 else make_env("tests.toys:Ledge", source=str(ROOT / "tests")), shield
    )
    for seed, wanted in enumerate([0.9, -0.7] * 10):
        env.reset(seed=seed)
        result = env.step(np.array([wanted]))
        info = result[-1]
        assert len(result) == values and not (result[2] if values == 6 else info["cost"])
        assert info["intervened"] == (wanted > 0) == (info["risk"] > 0.3)
        assert info["intervened"] or info["executed_action"] == wanted


def test_the_wrapper_refuses_another_task(shield):
    with pytest.raises(SaferlError, match=r"belongs to tests.toys:Ledge.*task is Pendulum-v1"):
        ShieldWrapper(gymnasium.make("Pendulum-v1"), shield)


def test_a_pickle_is_never_loaded_as_a_model(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "model.pt")
    with pytest.raises(SaferlError, match="not a whole saferl model"):
        load_agent(tmp_path / "model.pt")


def test_help_imports_neither_torch_nor_mlflow():
    script = "import sys; sys.modules.update(torch=None, mlflow=None)\n"
    script += "from saferl_core.cli.main import main; main()"
    assert "sweep" in subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)


@pytest.mark.slow
def test_python_onnx_and_the_wrapper_agree_on_history(tmp_path):
    save_agent(online_job(REMEMBERS).agent, path := tmp_path / "agent")
    agent, shield = load_agent(path, unfit=True), load_shield(path, unfit=True)
    rng = np.random.default_rng(0)
    obs, action, history = (
        np.float32(rng.uniform(-1, 1, (10_000, *s))) for s in ([2], [1], [2, 1])
    )
    for model, ours, inputs in (
        (agent, agent.predict(obs, history=history), {}),
        (shield, shield.filter(obs, action, history=history), {"action": action}),
    ):
        export_onnx(model, file := tmp_path / f"{type(model).__name__}.onnx")
        theirs = onnxruntime.InferenceSession(file).run(
            None, {"obs": obs, "history": history} | inputs
        )
        clear = np.abs(ours.risk - agent.shield.threshold) > 1e-5
        for mine, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(other[clear].astype(float), mine[clear], atol=1e-4)
    assert (shield.risk(obs, action, history[:, ::-1]) != ours.risk).mean() > 0.9

    wrapper = ShieldWrapper(Cart(), path, unfit=True)
    for _ in range(2):
        (now, _), sent = wrapper.reset(seed=0), [[0.0], [0.0]]
        for wanted in action[:4]:
            expected = shield.risk(now, wanted, history=sent[:2])
            now, *_, info = wrapper.step(wanted)
            assert info["risk"] == expected
            sent.insert(0, info["executed_action"])

    with pytest.raises(SaferlError, match=r"env.history 2. Pass history=.*each is \[0.0\]"):
        agent.predict(obs)
    with pytest.raises(SaferlError, match=r"history has the shape \(2, 10000, 1\)"):
        shield.filter(obs, action, history.swapaxes(0, 1))
