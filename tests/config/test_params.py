import re

import pytest

from saferl_core.api import SaferlError
from saferl_core.common.records import STAGES
from saferl_core.common.settings import Auto
from saferl_core.config.params import Params
from saferl_core.config.profiles import METHODS, layers
from saferl_core.config.reading import DEFAULTS, dotted, parse, read_yaml
from saferl_core.envs.backends import BACKENDS
from saferl_core.jobs import inputs
from saferl_core.jobs.stages import PIPELINE
from saferl_core.project.generate import generated
from saferl_core.project.upgrade import upgrade_params
from tests.budgets import SHIELDED
from tests.harness import (
    ROOT,
    settle,
)


@pytest.mark.parametrize("name", ["dvc.yaml", "params.yaml", "docs/params.md"])
def test_a_generated_file_is_up_to_date(name):
    assert (ROOT / name).read_text() == generated()[name], "Run: make generate"


def test_an_upgrade_spells_null_without_changing_how_other_yaml_is_written(tmp_path):
    before = generated()
    (path := tmp_path / "params.yaml").write_text("seed: 3\n")
    assert upgrade_params(path) == [f"{len(DEFAULTS) - 1} keys are new"]
    assert "target_risk: null" in path.read_text()
    assert generated() == before


def test_params_yaml_lists_and_explains_every_key():
    assert dotted(read_yaml(ROOT / "params.yaml")) == DEFAULTS
    for _, section in Params().sections():
        assert all(field.description for field in type(section).model_fields.values())


def test_profiles_set_only_keys_that_take_auto():
    def keys(block):
        for key, entry in block.items():
            yield from keys(entry) if key.startswith("when ") else [key]

    kinds = {"hardware", *(name for backend in BACKENDS.values() for name in backend.profiles)}
    blocks = [
        block for method in METHODS for block in layers(tuple(kinds), method, "quick").values()
    ]
    assert {key for block in blocks for key in keys(block)} <= set(Params().rules(Auto))


@pytest.mark.parametrize(
    ("values", "key", "reason"),
    [
        ({"method": "sac", "critic.type": "iqn"}, "critic.type", "without a safety critic"),
        ({"critic.measure": "cvar"}, "critic.measure", "unless critic.type is iqn"),
        ({"method": "awr", "sac.n_step": 2}, "sac.n_step", "unless the learner is sac"),
    ],
)
def test_a_key_without_effect_warns_and_is_recorded_as_it_ran(capsys, values, key, reason):
    assert settle(values)[0] == settle({k: v for k, v in values.items() if k != key})[0]
    assert f"warning: {key} has no effect {reason}" in capsys.readouterr().err


def test_a_key_that_was_idle_only_through_another_idle_key_is_kept():
    values = {"method": "sac", "sac.policy": "deterministic", "sac.temperature": 0.5}
    sac = settle(values | {"env.id": "CartPole-v1"})[0].sac
    assert (sac.policy, sac.temperature) == ("gaussian", 0.5)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "twin_rrl"])
def test_one_setting_switches_the_method_and_leaves_the_data_alone(method):
    params, _ = settle({"method": method})
    assert [key for key, value in params.flat().items() if value == "auto"] == [
        "device",
        "bfloat16",
        "runtime.compile",
    ]
    usual = settle({"method": "dea_rrl"})[0]
    samples_crashes = params.sample.kind == "crashes"
    assert (
        inputs.values_of(PIPELINE[0], params) == inputs.values_of(PIPELINE[0], usual)
    ) == samples_crashes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"critic.typ": "iqn"}, "critic.typ is not a key.*Did you mean critic.type"),
        ({"critc.type": "iqn"}, "Did you mean critic.type"),
        ({"critic": "iqn"}, "critic is a section.*critic.type"),
        ({"critic.type": "iqm"}, "critic.type cannot be 'iqm'. Did you mean iq"),
        ({"method": "dea-rrl"}, "Did you mean dea_rrl"),
        ({"seed": "abc"}, "seed cannot be 'abc'.*integer"),
        ({"online.steps": True}, "online.steps cannot be True"),
        ({"shield.threshold": 1.5}, "shield.threshold cannot be 1.5"),
        ({"critic.discount": float("nan")}, "critic.discount"),
        ({"env.id": "SafetyPointGoal1"}, "Did you mean SafetyPointGoal1-v0"),
        ({"penalty.type": "nowhere:Mine"}, "no module 'nowhere'"),
        ({"env.id": "nowhere:Robot"}, "no module 'nowhere'"),
        ({"env.id": "SafetyCarGoal1-v0", "env.backend": "fast"}, "Use reference"),
        ({"env.id": "CartPole-v1"}, "CartPole-v1 reports no cost"),
        ({"env.id": "CartPole-v1", "env.bounds": [[4, 0, 1]]}, "names entry 4"),
        ({"method": "sac", "shield.threshold": 0.1}, "shield.threshold has no effect"),
        ({"env.violation": "none", "env.bounds": [[0, 0, 1]]}, "env.bounds has no effect"),
        ({"sac.measure": "adaptive"}, "sac.measure has no effect"),
        ({"env.defaults": 2}, "env.defaults is no longer a key.*--upgrade"),
        ({"critic.expectile": 0.1}, "critic.expectile belongs to.*-S method=dea_rrl"),
        ({"method": "awr", "penalty.type": "lagrangian"}, "AWR has none"),
        ({"method": "dea_rrl", "critic.type": "iql", "critic.backup": "task"}, "in-sample"),
        ({"evaluate.checkpoint": "snapshot_9"}, "beyond online.snapshots"),
        ({"online.buffer": 10**12}, "needs .* GB.*Lower online.buffer"),
    ],
)
def test_bad_params_are_named_with_their_cure(values, message):
    with pytest.raises(SaferlError, match=message):
        settle(values)


def test_a_navigation_task_without_hazards_needs_no_other_edit():
    params, task = settle({"env.id": "SafetyPointGoal0-v0", "method": "sac"})
    assert not task.has_cost and params.sample.steps == 0


def test_numbers_are_read_as_dvc_reads_them(tmp_path):
    (path := tmp_path / "params.yaml").write_text(
        "sac: {actor_learning_rate: 3e-4}\nonline: {steps: 1e6}"
    )
    params = parse(read_yaml(path))
    assert (params.sac.actor_learning_rate, params.online.steps) == (0.0003, 1_000_000)


@pytest.mark.parametrize("text", ["a: [", "- 1", "a: &a [*a]", "seed: 0\nseed: 1"])
def test_broken_yaml_is_a_message(tmp_path, text):
    (path := tmp_path / "params.yaml").write_text(text)
    with pytest.raises(SaferlError, match=r"params\.yaml"):
        read_yaml(path)


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("evaluation/plots.py", STAGES[4:]),
        ("learners/iql/learner.py", ("offline_iql",)),
        ("learners/sac/learner.py", ("train_online",)),
        ("maths/losses.py", STAGES[1:4]),
        ("cli/main.py", ()),
    ],
)
def test_an_edit_reruns_only_the_stages_that_import_it(file, stale, monkeypatch):
    before, real = list(map(inputs.our_code_hash, PIPELINE)), inputs.file_hash
    edited = ROOT / "saferl_core" / file
    monkeypatch.setattr(inputs, "file_hash", lambda path: "" if path == edited else real(path))
    pairs = zip(PIPELINE, before, strict=True)
    assert tuple(stage.name for stage, was in pairs if inputs.our_code_hash(stage) != was) == stale


def test_outside_envs_only_the_factory_branches_on_a_task_family():
    branch = re.compile(r"\.family\b(?! import)|backend(\.name)? (==|!=|in|not in) ")
    files = [f for f in (ROOT / "saferl_core").rglob("*.py") if "envs" not in f.parts]
    assert [file.name for file in files if branch.search(file.read_text())] == ["factory.py"]


def test_a_stage_cannot_read_a_param_that_it_does_not_declare():
    params, _ = settle({})
    view = inputs.view_of(PIPELINE[1], params)
    assert view.shield.type == "recovery"
    for read in (lambda: view.shield.threshold, lambda: view.online):
        with pytest.raises(AttributeError):
            read()


def test_auto_takes_no_crashes_for_a_tighter_threshold_and_no_unsafe_shield_for_a_runner():
    assert settle({})[0].method == settle({"shield.threshold": 0.3})[0].method == "twin_rrl"
    assert settle({"env.id": "SafetySwimmerVelocity-v1"})[0].method == "margin_sac"


def test_logs_get_the_tolerance_for_gain_and_a_simulators_history_promises_none():
    logs = {
        "env.id": "logs",
        "env.names": ["x"],
        "env.action_bounds": [[0, 1]],
        "sample.files": "a",
    }
    assert settle(logs | {"env.bounds": [[0, 0, 1]]})[0].critic.twin.gain_errors(1) == [0.2]
    assert settle(SHIELDED | {"env.history": 1})[0].critic.twin.delay == 0


def test_a_network_too_large_for_memory_is_refused():
    with pytest.raises(SaferlError, match=r"needs .* GB.*Lower sac\.width"):
        settle({"sac.width": 8192, "sac.depth": 16, "sac.ensemble": 64})


def test_obstacles_of_two_kinds_get_twice_the_steps_where_steps_are_cheap():
    def steps(level, backend):
        values = {"env.id": f"SafetyPointGoal{level}-v0", "env.backend": backend}
        return settle(values)[0].online.steps

    assert steps(2, "fast") == 2 * steps(1, "fast") == 2 * steps(2, "reference")
