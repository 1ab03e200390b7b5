"""A job that makes a set number of updates on a fixed table."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import Transitions
from saferl_core.nn.descent import Diagnostics, cosine_pace
from saferl_core.nn.hardware import Hardware
from saferl_core.nn.networks import bfloat16_products
from saferl_core.runtime.job import Curve, Job

_NORMALISATION_ROWS = 100_000  # enough for a mean to 0.3% of a deviation


class OfflineJob(Job):
    resumable: tuple[str, ...] = ("updates", "rng", "curve", "learner")
    unit = "updates"

    def __init__(
        self, data: Transitions, total: int, seed: int, hardware: Hardware, width: int
    ) -> None:
        self.data, self.total = data, total
        self.device, self._bfloat16 = hardware.device, hardware.uses_bfloat16(width)
        self.updates, self.rng, self.curve = 0, np.random.default_rng(seed), Curve(total)

    @property
    def done(self) -> int:
        return self.updates

    def advance(self) -> None:
        with bfloat16_products(self._bfloat16):
            self.curve.note(self.update(cosine_pace(self.updates / self.total)))
        self.updates += 1
        if self.curve.due(self.updates):
            self.curve.mark(self.updates)

    @abstractmethod
    def update(self, pace: float) -> Diagnostics: ...

    def observations(self, where: np.ndarray | None = None) -> Tensor:
        """Enough of them to fit an encoder to."""
        rows = np.arange(len(self.data)) if where is None else np.flatnonzero(where)
        some = self.data.obs[self.rng.permutation(rows)[:_NORMALISATION_ROWS]]
        return torch.as_tensor(some, device=self.device)
