"""A saved model is taken only by a run that it fits."""

from pathlib import Path

import pytest

from saferl_core.api import SaferlError, load_agent, run
from saferl_core.config.reading import with_values
from tests.budgets import SHIELDED, TINY, odd
from tests.harness import go, settle, toy


@pytest.mark.usefixtures("elsewhere", "no_plots")
@pytest.mark.slow
def test_a_warm_start_keeps_its_threshold_refuses_other_limits_and_is_not_deleted():
    go(SHIELDED | {"shield.threshold": 0.45})
    saved = "data/train_online/agent.safetensors"
    again = SHIELDED | {
        "pretrain.warm_start": saved,
        "pretrain.updates": 0,
        "online.warm_start": saved,
    }
    with pytest.raises(SaferlError, match=r"made for the limits \[\[0, None, 1.0\]\]"):
        go(again | {"env.bounds": [[0, None, 0.8]]})
    go(again)
    assert load_agent(saved).shield.threshold == 0.45
    with pytest.raises(SaferlError, match="built with network"):
        go(again | {"sac.width": 16})
    assert (
        load_agent(saved) and Path("data/train_online/checkpoints/snapshot_1.safetensors").exists()
    )


def test_a_model_of_another_variant_warns_and_a_flipped_byte_is_refused(tmp_path, capsys):
    run(with_values({}, TINY | toy("Odd") | {"evaluate.episodes": 0}), tmp_path)
    path = tmp_path / "data/train_online/shield.safetensors"
    load_agent(path, settle(odd("other") | {"env.bounds": [[0, -5, 5]]})[1])
    said = capsys.readouterr().err
    assert 'env.kwargs {}, but the task has {"oddity": "hash:' in said
    path.write_bytes(path.read_bytes()[:-4] + b"\x01" + path.read_bytes()[-3:])
    with pytest.raises(SaferlError, match="checksum"):
        load_agent(path)
