"""What recovery is built on: a law, and the terminal set that a recovery must reach.

Its state z is the model's coordinates, and then the history of actions.
"""

import numpy as np
import torch
from torch import Tensor, nn

from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.safety.twin.parts import FittedParts, Model
from saferl_core.safety.twin.plant.region import NearTheData
from saferl_core.safety.twin.regression import ridge, std_of
from saferl_core.safety.twin.settings import TwinSettings

_FAR = 10.0  # a margin that counts for nothing
_MOST_RESTING = 0.9  # half-ranges: u* must leave room to act on both sides
_AT_A_BOUND = 12.0  # a logit whose tanh is exactly 1 in float32
# A controller seldom switches its actuator right off, so that lies at the edge of the data.
_SWITCHED_OFF_REACH = 0.5
_BESIDE = 0.5  # of the usual way beyond the data: what lies this near a safe state is safe


class Backup(nn.Module):
    """As it stands, this is braking: it has no law, and comes to rest within the horizon."""

    is_switched_off = False  # it holds each action at a bound of its range

    @property
    def reach_beyond_trust(self) -> float:
        """The margin by which its recoveries may leave the trusted region."""
        return _SWITCHED_OFF_REACH if self.is_switched_off else 0.0

    @property
    def exists(self) -> bool:
        return True

    def fit(self, twin: FittedParts, steps: TransitionsWithPast, settings: TwinSettings) -> None:
        """`steps` are teachable."""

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
        gradient = 1 - self.resting_action.square()
        return self.resting_action.atanh() - (z - self.rest) @ self.feedback.T / gradient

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

    def fit(self, twin: FittedParts, steps: TransitionsWithPast, settings: TwinSettings) -> None:
        if self.driven.radius.any():  # later steps are the learner's
            return
        model, steps = twin.model, steps[~np.isin(steps.episode, steps.episode[steps.violated])]
        if not len(steps):
            return
        coordinates = model.coordinates(model.readings_of(steps.obs))
        set_points = np.delete(steps.obs[:, model.task.layout.obs], model.spec.entries, 1)
        seen = torch.cat([coordinates, model.tensor(set_points)], 1)
        mean, std = seen.mean(0), std_of(seen)
        weights = ridge((seen - mean) / std, model.codec.encode(model.tensor(steps.proposed)))
        self.feedback[:, : model.width] = -(weights[:-1].T / std)[:, : model.width]
        self.rest_at(
            torch.cat([mean[: model.width], weights[-1].repeat(model.task.history)]), weights[-1]
        )
        self.driven.fit(coordinates, torch.full_like(mean, 1 / 3), _BESIDE)

    def terminal_margin(self, halfway: Tensor, last: Tensor) -> Tensor:
        return self.driven.margins(last).amin(1)


class Rest(LinearBackup):
    """The action of rest, held: 0, or the bound nearest to it. Where an entry only accumulates, as
    a battery's charge does, any other law would in the end drive it into a limit."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        actions = model.task.actions
        self.resting_action[:] = model.codec.encode(model.tensor(actions.start or actions.neutral))
        self.is_switched_off = (actions.start or tuple(actions.neutral)) in (
            actions.low,
            actions.high,
        )

    @property
    def exists(self) -> bool:
        return True

    def logits(self, z: Tensor) -> Tensor:
        return self.resting_action.atanh().clamp(-_AT_A_BOUND, _AT_A_BOUND).expand(len(z), -1)
