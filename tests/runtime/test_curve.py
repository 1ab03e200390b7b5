"""A stage's curve."""

import json
import math

from saferl_core.runtime.job import Curve


def test_a_diagnostic_that_overflows_leaves_a_gap_and_can_be_saved():
    curve = Curve(100)
    curve.note({"kl": math.inf, "entropy": 1.0})
    curve.mark(50, {"return": 3.0})
    saved = json.loads(json.dumps(curve.points, allow_nan=False))
    assert saved == [{"step": 50, "entropy": 1.0, "return": 3.0}]
