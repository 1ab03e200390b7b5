"""What recovery is built on: a law, and the terminal set that a recovery must reach.

Its state z is the model's coordinates, and then the history of actions.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.datasets.transitions import Transitions
from saferl_core.safety.twin.parts import Model
from saferl_core.safety.twin.plant.region import NearTheData
from saferl_core.safety.twin.regression import deviation_of, ridge
from saferl_core.safety.twin.settings import TwinSettings

if TYPE_CHECKING:
    from saferl_core.safety.twin.twin import Twin

_FAR = 10.0  # a margin that counts for nothing
_MOST_RESTING = 0.9  # half-ranges: u* must leave room to act on both sides
_BESIDE = 0.5  # of the usual way beyond the data: what lies this near a safe state is safe


class Backup(nn.Module):
    """As it stands, this is braking: it has no law, and comes to rest within the horizon."""

    @property
    def exists(self) -> bool:
        return True

    def fit(self, twin: "Twin", steps: Transitions, settings: TwinSettings) -> None:
        """`steps` are teachable, and hold their past."""

    def terminal_margin(self, halfway: Tensor, last: Tensor) -> Tensor:
        """Of roll-outs that pass through these z."""
        return self.margin_ahead(last)

    def margin_ahead(self, z: Tensor) -> Tensor:
        """The least to any limit from here on, as far as it can tell."""
        return torch.full_like(z[:, 0], _FAR)

    def correction(self, error: Tensor) -> Tensor | float:
        """What it would add to an action, where a path is off by this much."""
        return 0.0


class LinearBackup(Backup):
    """u = u* - K (z - z*)."""

    feedback: Tensor  # K; zero, if there is no such law
    rest: Tensor  # z*
    resting_action: Tensor  # u*

    def __init__(self, model: Model) -> None:
        super().__init__()
        actions = model.codec.size
        size = model.width + model.task.history * actions
        self.register_buffer("feedback", torch.zeros(actions, size))
        self.register_buffer("rest", torch.zeros(size))
        self.register_buffer("resting_action", torch.zeros(actions))

    @property
    def exists(self) -> bool:
        return bool(self.feedback.any())

    def logits(self, z: Tensor) -> Tensor:
        """Whose tanh is the law, near z*."""
        slope = 1 - self.resting_action.square()
        return self.resting_action.atanh() - (z - self.rest) @ self.feedback.T / slope

    def correction(self, error: Tensor) -> Tensor:
        return -error @ self.feedback.T

    def rest_at(self, z: Tensor, action: Tensor) -> None:
        self.rest[:], self.resting_action[:] = z, action.clamp(-_MOST_RESTING, _MOST_RESTING)


class OwnersController(LinearBackup):
    """A linear copy of whoever drove the first data, at its mean set point. Its terminal set is
    the states that it safely drove through, so it needs no equilibrium."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.driven = NearTheData(model)

    def fit(self, twin: "Twin", steps: Transitions, settings: TwinSettings) -> None:
        if self.driven.radius.any():  # later steps are the learner's
            return
        model, steps = twin.model, steps[~np.isin(steps.episode, steps.episode[steps.violated])]
        if not len(steps):
            return
        coordinates = model.coordinates(model.readings_of(steps.obs))
        set_points = np.delete(steps.obs[:, twin.task.layout.obs], twin.spec.entries, 1)
        seen = torch.cat([coordinates, model.tensor(set_points)], 1)
        mean, deviation = seen.mean(0), deviation_of(seen)
        weights = ridge((seen - mean) / deviation, twin.codec.encode(model.tensor(steps.proposed)))
        self.feedback[:, : model.width] = -(weights[:-1].T / deviation)[:, : model.width]
        self.rest_at(
            torch.cat([mean[: model.width], weights[-1].repeat(twin.task.history)]), weights[-1]
        )
        self.driven.fit(coordinates, torch.full_like(mean, 1 / 3), _BESIDE)

    def terminal_margin(self, halfway: Tensor, last: Tensor) -> Tensor:
        return self.driven.margins(last).amin(1)
