"""Reading what `sample_offline` wrote."""

from saferl_core.common.records import DATA, read_record
from saferl_core.datasets.parquet import read_transitions
from saferl_core.datasets.transitions import Transitions


def offline_data() -> Transitions:
    """No rows, if that stage had nothing to do."""
    record = read_record("sample_offline")
    if record.skipped:
        return Transitions.zeros(0, record.task.obs_size, record.task.actions.size)
    return read_transitions(DATA / "sample_offline" / "transitions.parquet")
