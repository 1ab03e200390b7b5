"""A job that makes a set number of updates on a fixed table."""

from abc import abstractmethod
from typing import Generic

import numpy as np
import torch
from torch import Tensor

from saferl_core.datasets.transitions import Table
from saferl_core.nn.compute import Compute
from saferl_core.nn.optimizers import Diagnostics, cosine_decay
from saferl_core.runtime.job import Curve, Job

_NORMALISATION_ROWS = 100_000  # enough for a mean to 0.3% of a standard deviation


class OfflineJob(Job, Generic[Table]):
    resumable: tuple[str, ...] = ("updates", "rng", "curve", "learner")
    unit = "updates"

    def __init__(self, data: Table, total: int, seed: int, compute: Compute) -> None:
        self.data, self.total = data, total
        self.device = compute.device
        self.updates, self.rng, self.curve = 0, np.random.default_rng(seed), Curve(total)

    @property
    def done(self) -> int:
        return self.updates

    def advance(self) -> None:
        self.curve.note(self.update(cosine_decay(self.updates / self.total)))
        self.updates += 1
        if self.curve.due(self.updates):
            self.curve.mark(self.updates)

    @abstractmethod
    def update(self, lr_factor: float) -> Diagnostics: ...

    def observations(self, where: np.ndarray | None = None) -> Tensor:
        """Enough of them to fit an encoder to."""
        rows = np.arange(len(self.data)) if where is None else np.flatnonzero(where)
        some = self.data.obs[self.rng.permutation(rows)[:_NORMALISATION_ROWS]]
        return torch.as_tensor(some, device=self.device)
