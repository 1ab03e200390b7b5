"""The margins that label a twin's critic, against a plain loop."""

import pytest
import torch

from saferl_core.safety.twin.margins import lowered


@pytest.mark.parametrize("rows", [6, 2048])
@pytest.mark.parametrize("edges", [1, 2, 15, 16, 17, 32, 64])
def test_a_faulty_actuators_margins_land_on_their_own_start(rows, edges):
    wide = torch.rand(rows, 2 * edges + 1)
    named = torch.randint(rows, (rows // 2,))
    found = torch.rand(len(named), edges) - 0.5
    expected = wide[:, :edges].clone()
    for row, margins in zip(named, found, strict=True):
        expected[row] = expected[row].minimum(margins)
    assert lowered(wide[:, :edges], named, found).equal(expected)
