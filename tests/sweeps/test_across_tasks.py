import csv
from pathlib import Path

import numpy as np
import pytest

from saferl_core.api import SaferlError
from saferl_core.sweeps.across_tasks import Table
from saferl_core.sweeps.groups import group_by_settings
from saferl_core.sweeps.plan import parse_grid
from saferl_core.tracking.queries import Row
from tests.budgets import BRIEF_RUN
from tests.harness import cli, go

SCORES = {
    ("A", "bold"): ([10, 12], [30, 40]),
    ("A", "careful"): ([5, 6], [10, 20]),
    ("B", "bold"): ([300, 500], [0, 10]),
    ("B", "careful"): ([100, 100], [0, 0]),
}


def table_of(scores):
    rows = [
        Row(
            "",
            {"env.id": task, "method": method, "seed": str(seed), "online.steps": task},
            {"online.return": score, "online.cost": cost, "online.cost_limit": 25}
            | {"training.steps": 2e5}
            | ({"training.was_told_margins": 1} if method == "careful" else {}),
            ("env.id", "method", "seed"),
        )
        for (task, method), pairs in scores.items()
        for seed, (score, cost) in enumerate(zip(*pairs, strict=True))
    ]
    return Table(group_by_settings(rows), "online")


def test_tasks_go_down_and_methods_across_with_the_best_within_the_limit_in_bold():
    table = table_of(SCORES)
    assert table.methods == ["bold", "careful"] and table.bold() == {(0, 2), (1, 1)}
    assert table.texts()[0] == [
        "A",
        "11.0 ± 1.4 / 35.0 ± 7.1 (200k steps, n=2)",
        "5.5 ± 0.7 / 15.0 ± 7.1† (200k steps, n=2)",
    ]


def test_seeds_are_resampled_within_each_task():
    found = {(it.method, it.figure): it[2:] for it in table_of(SCORES).aggregates()}
    expected = [(0.5 + 0.25) / 2, (5 / 11 + 0.25) / 2, (6 / 11 + 0.25) / 2]
    np.testing.assert_allclose(found["careful", "mean normalised return"], expected)
    assert found["bold", "mean normalised cost"][0] == pytest.approx(0.8)
    uneven = table_of(SCORES | {("B", "careful"): ([100] * 5, [0] * 5)})
    assert uneven.aggregates()[3].value == pytest.approx(expected[0])  # each task counts alike


def test_a_star_matches_the_listed_tasks():
    assert len(parse_grid(["env.id=Safety*Velocity-v1"])["env.id"]) == 6
    with pytest.raises(SaferlError, match="No listed task"):
        parse_grid(["env.id=Unsafe*"])


@pytest.mark.slow
@pytest.mark.usefixtures("elsewhere")
def test_compare_writes_the_table_over_tasks_beside_the_published_figures():
    for task in ("SafetyHopperVelocity-v1", "SafetySwimmerVelocity-v1"):
        values = {"env.id": task, "preset": "benchmark", "method": "margin_sac"}
        go(BRIEF_RUN | values | {"runtime.tracking": True, "runtime.workers": 0})
    said = cli("compare", "--published")
    assert "1,716 / 7.5" in said and "was told its margins" in said
    assert Path("comparison/table.md").read_text().startswith("| task | margin\\_sac |")
    with Path("comparison/seeds.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 2
