"""The linear regulator and its terminal set."""

from copy import deepcopy

import numpy as np
import scipy.linalg
import torch

from saferl_core.safety.twin.margins import least_margins
from tests.twins import half_fitted_cart


def test_the_regulator_is_the_riccati_solution_and_a_path_must_end_in_its_set():
    job, settings = half_fitted_cart()
    twin, shield = job.twin, job.agent.safety
    sizes = twin.model.dynamics.input_deviation[0].numpy()
    a, b, r = np.array([[1, 0.1], [0, 1]]), np.array([[0.01], [0.1]]), np.diag(sizes[2:] ** -2)
    p = scipy.linalg.solve_discrete_are(a, b, np.diag(sizes[:2] ** -2), r)
    np.testing.assert_allclose(
        twin.regulator.feedback, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a), rtol=0.03
    )
    assert twin.regulator.rest[1].abs() < 0.01 and max(job.findings["disagreement"].values()) < 0.05
    starts = torch.tensor([[-0.3, 0.0]] * 4), torch.zeros(4, 0)
    assert (least_margins(shield, twin, starts, torch.zeros(4, 1), settings) > 0).all()
    rest = twin.regulator.rest[None]
    assert (
        twin.terminal_margin(rest - 5, rest - 6) < 0 < twin.terminal_margin(rest + 0.2, rest + 0.1)
    )
    assert twin.terminal_margin(rest + 6, rest + 5) < 0  # on its way down, but through the wall


def test_a_model_that_reverses_its_action_gets_the_opposite_regulator(monkeypatch):
    job, settings = half_fitted_cart()
    twin = deepcopy(job.twin)
    model, regulator, step = twin.model, twin.regulator, twin.model.step
    monkeypatch.setattr(model, "step", lambda state, action, noise: step(state, -action, noise))
    rows = torch.cat([twin.seen, torch.zeros(len(twin.seen), 1)], 1)
    regulator.fit(model, twin.constraints, rows, twin.seen, twin.region.home, settings)
    np.testing.assert_allclose(regulator.feedback, -job.twin.regulator.feedback, rtol=0.03)
