"""The LQR and the owner's controller, and their terminal sets."""

from copy import deepcopy
from unittest.mock import patch

import numpy as np
import scipy.linalg
import torch

from saferl_core.safety.twin.margins import least_margins
from saferl_core.safety.twin.recovery import fit_recovery
from tests.twins import half_fitted_cart


def test_the_lqr_is_the_riccati_solution_and_a_path_must_end_in_its_set():
    job, settings = half_fitted_cart()
    twin, shield = job.twin, job.agent.safety
    sizes = twin.model.dynamics.input_std[0].numpy()
    a, b, r = np.array([[1, 0.1], [0, 1]]), np.array([[0.01], [0.1]]), np.diag(sizes[2:] ** -2)
    p = scipy.linalg.solve_discrete_are(a, b, np.diag(sizes[:2] ** -2), r)
    np.testing.assert_allclose(
        twin.backups["regulator"].feedback, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a), rtol=0.03
    )
    assert (
        twin.backups["regulator"].rest[1].abs() < 0.01
        and max(job.findings.disagreement.values()) < 0.05
    )
    starts = torch.tensor([[-0.3, 0.0]] * 4), torch.zeros(4, 0)
    assert (least_margins(shield, twin, starts, torch.zeros(4, 1), settings) > 0).all()
    terminal = twin.backups["regulator"].terminal_margin
    rest = twin.backups["regulator"].rest[None]
    assert terminal(rest - 5, rest - 6) < 0 < terminal(rest + 0.2, rest + 0.1)
    assert terminal(rest + 6, rest + 5) < 0  # on its way down, but through the wall


def test_no_state_is_terminal_in_which_the_lqr_asks_for_more_than_the_actuator_has():
    lqr = deepcopy(half_fitted_cart()[0].twin.backups["regulator"])
    lqr.level.fill_(1e9)
    lqr.ahead[:-1] = 0
    whole_range = torch.linalg.pinv(lqr.feedback).T
    for share, is_terminal in ((0.5, True), (1.5, False)):
        z = lqr.rest + share * whole_range
        assert (lqr.terminal_margin(z, z) > 0) == is_terminal


def test_a_model_that_reverses_its_action_gets_the_opposite_lqr(monkeypatch):
    job, settings = half_fitted_cart()
    twin = deepcopy(job.twin)
    model, lqr, step = twin.model, twin.backups["regulator"], twin.model.step
    monkeypatch.setattr(model, "step", lambda state, action, noise: step(state, -action, noise))
    lqr.fit(twin, job.data, settings)
    np.testing.assert_allclose(lqr.feedback, -job.twin.backups["regulator"].feedback, rtol=0.03)


def test_a_plant_with_no_lqr_is_backed_by_its_controller_and_the_states_that_it_drove():
    job, settings = half_fitted_cart()
    twin, steps = deepcopy(job.twin), deepcopy(job.data)
    steps.proposed[:] = steps.obs @ [[-0.3], [-0.6]]
    controller = twin.backups["controller"]
    controller.driven.radius.zero_()
    with patch("scipy.linalg.solve_discrete_are", side_effect=np.linalg.LinAlgError):
        twin.fit_backups(steps, settings)
    assert twin.backup is controller
    np.testing.assert_allclose(controller.feedback, [[0.3, 0.6]], atol=1e-3)
    driven = torch.from_numpy(steps.obs)
    assert controller.terminal_margin(driven, driven).min() > 0
    assert controller.terminal_margin(driven, driven + 5).max() < 0


def test_a_refit_drops_the_action_of_rest_where_it_no_longer_recovers():
    job, settings = half_fitted_cart()
    twin, safety = deepcopy((job.twin, job.agent.safety))
    twin.chosen.fill_(list(twin.backups).index("rest"))
    shares = fit_recovery(safety, twin, job.data, settings, new=False)
    assert twin.backup is not twin.backups["rest"]
    assert shares["recovered_share_regulator"] > shares["recovered_share_rest"] + 0.2
