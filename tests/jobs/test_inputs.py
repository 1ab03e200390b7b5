"""Odd names and values reach a run whole, and no message shows a secret."""

import logging
from pathlib import Path

import numpy as np
import pytest

from saferl_core.api import SaferlError, read_transitions
from saferl_core.common.errors import did_you_mean, one_line, warn
from saferl_core.config.reading import read_yaml
from saferl_core.tracking.ui import _announce
from tests.budgets import BRIEF_RUN
from tests.harness import go, toy


@pytest.mark.usefixtures("elsewhere")
def test_python_values_odd_names_and_impossible_dates():
    values = (
        toy("Cart") | BRIEF_RUN | {"seed": np.int64(3), "env.bounds": ((0, None, np.float32(1)),)}
    )
    shifts = {r"$\textbf{m}_0 \le 2$": {"gain": 0.5}}
    metrics = go(values | {"env.source": Path(values["env.source"]), "evaluate.shifts": shifts})
    assert list(metrics["shifts"]) == list(shifts)
    assert read_transitions("data/evaluate/traces/online.parquet").reward.sum() == pytest.approx(
        2 * metrics["online"]["return"], abs=1e-4
    )
    for value in ("2026-02-30", "9" * 5000):
        Path("params.yaml").write_text(f"seed: {value}")
        with pytest.raises(SaferlError, match="impossible date or number"):
            read_yaml(Path("params.yaml"))
    assert did_you_mean("UPPER", ["lower", "upper", "wanted"]) == " Did you mean upper?"


def test_a_warning_can_be_captured_and_no_message_shows_a_password(caplog, capsys):
    with caplog.at_level(logging.WARNING, "saferl"):
        warn("mind the gap")
    _announce("https://me:hunter2@tracking.example/#/runs", browser=False)
    assert caplog.messages == ["mind the gap"] and "hunter2" not in capsys.readouterr().out
    assert "hunter2" not in one_line(OSError("cannot reach postgresql://me:hunter2@db/runs"))
