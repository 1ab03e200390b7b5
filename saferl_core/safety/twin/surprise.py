"""Noticing a real step that the twin did not expect."""

import numpy as np
import torch

from saferl_core.datasets.wraps import short_way
from saferl_core.safety.twin.twin import Twin

_ERRORS = 8.0  # times the model's usual error, which noise does not reach
_RADII = 0.1  # of the trusted region's radius: a smaller miss is within the margin that is kept


class Expectation:
    """Made after an action has been sent, so that it costs no time once the reading is there."""

    @torch.no_grad()
    def __init__(self, twin: Twin, inputs: np.ndarray, action: np.ndarray) -> None:
        model, members = twin.model, twin.spec.members
        sent = torch.cat([twin.codec.encode(model.tensor(action)), model.history_of(inputs)], 1)
        state = model.complete(model.readings_of(inputs).repeat(members, 1))
        after = twin.step(state, sent.repeat(members, 1), noise=0)[:, : model.size]
        errors, radius = model.dynamics.error[0, : model.size], twin.region.radius[: model.size]
        self._entries = list(twin.spec.entries)
        self._expected = model.near(after[0], after).mean(0).cpu().numpy()
        self._tolerance = (_ERRORS * errors).maximum(_RADII * radius).cpu().numpy()
        self._tolerance[np.isin(self._entries, (*twin.spec.held, *twin.task.exogenous))] = np.inf
        self._periods, self._names = model.periods.cpu().numpy(), model.outputs

    def upset_by(self, next_obs: np.ndarray) -> list[str]:
        """The entries that are far from it."""
        misses = short_way(next_obs[0, self._entries] - self._expected, self._periods)
        return [self._names[at] for at in np.flatnonzero(np.abs(misses) > self._tolerance)]
