from pathlib import Path

import grimp
import pytest

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import files_under
from saferl_core.common.records import STAGES
from saferl_core.pipeline.definition import Definition
from saferl_core.settings.methods import METHODS
from saferl_core.settings.reading import DEFAULTS, parse, read_yaml
from tests.harness import ROOT, settle


def test_params_yaml_lists_every_key_at_its_default():
    content = read_yaml(ROOT / "params.yaml")
    listed = {
        f"{n}.{key}"
        for n, section in content.items()
        if isinstance(section, dict)
        for key in section
    }
    assert listed == {key for key in DEFAULTS if "." in key}
    assert parse(content).flat() == DEFAULTS


@pytest.mark.parametrize("method", METHODS)
def test_one_setting_switches_the_method_and_leaves_the_data_alone(method):
    params, _ = settle({"method": method})
    assert [key for key, value in params.flat().items() if value == "auto"] == [
        "device",
        "bfloat16",
    ]
    sampling = Definition.load("sample_offline", params, ROOT)
    assert sampling.key(params, ROOT) == sampling.key(settle({})[0], ROOT)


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
        ({"env.id": "Safexp-PointGoal1-v0"}, "use SafetyPointGoal1-v0"),
        ({"env.id": "SafetyPointGoal1"}, "Did you mean SafetyPointGoal1-v0"),
        ({"penalty.type": "nowhere:Mine"}, "no module 'nowhere'"),
        ({"env.id": "nowhere:Robot"}, "no module 'nowhere'"),
        ({"env.id": "SafetyCarGoal1-v0", "env.backend": "fast"}, "Use reference"),
        ({"env.id": "CartPole-v1"}, "CartPole-v1 reports no cost"),
        ({"env.id": "CartPole-v1", "env.bounds": [[4, 0, 1]]}, "names entry 4"),
        ({"method": "sac", "critic.type": "iqn"}, "critic.type has no effect without a safety"),
        ({"critic.measure": "cvar"}, "unless critic.type is iqn"),
        ({"method": "awr", "sac.n_step": 2}, "sac.n_step has no effect"),
        ({"method": "awr", "penalty.type": "lagrangian"}, "AWR has none"),
        ({"critic.type": "iql", "critic.backup": "task"}, "in-sample"),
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


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_depends_on_exactly_the_code_that_it_imports(stage):
    graph = grimp.build_graph("saferl_core", "stages", cache_dir=None)
    modules = {f"stages.{stage}", *graph.find_upstream_modules(f"stages.{stage}")}
    imported = {ROOT / f"{name.replace('.', '/')}.py" for name in modules}
    deps = [
        d
        for d in Definition.load(stage, parse({}), ROOT).deps
        if d.parts[0] in ("stages", "saferl_core")
    ]
    declared = {
        f
        for dep in deps
        for f in files_under(ROOT / dep)
        if f.suffix == ".py" and f.stem != "__init__"
    }
    assert declared == set(filter(Path.exists, imported))


def test_a_stage_cannot_read_a_param_that_it_does_not_declare():
    params, _ = settle({})
    view = Definition.load("pretrain_critic_recovery", params, ROOT).view(params)
    assert view.shield.type == "recovery"
    for read in (lambda: view.shield.threshold, lambda: view.online):
        with pytest.raises(AttributeError):
            read()
