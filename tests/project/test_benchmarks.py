"""Benchmarks run too long for a test, but their params must go on resolving."""

import pytest

from benchmarks import every_method, kills
from tests.harness import settle


@pytest.mark.parametrize("name", every_method.EXPERIMENTS)
def test_the_benchmark_of_every_method_asks_for_params_that_resolve(name):
    asked = dict(setting.split("=") for setting in every_method.EXPERIMENTS[name])
    asked = {key: int(value) if value.isdigit() else value for key, value in asked.items()}
    params = settle(every_method.BUDGET | asked)[0]
    assert asked.items() <= params.flat().items()


def test_the_benchmark_of_kills_has_a_long_stage_of_sampling():
    assert settle(kills.BUDGET)[0].sample.steps == kills.BUDGET["sample.steps"]
