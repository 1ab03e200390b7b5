"""A plant's limits, as margins of its state."""

from functools import partial

import torch
from torch import Tensor

from saferl_core.common.task import Limit
from saferl_core.datasets.margins import limited_value
from saferl_core.safety.twin.finite_differences import with_gradients
from saferl_core.safety.twin.parts import Constraints, Model


class Limits(Constraints):
    """margin = ±(value - bound) / scale, for each bound of each limit."""

    edges: Tensor  # margins are [state, each function's value, 1] times this

    def __init__(self, model: Model) -> None:
        super().__init__()
        spec, task = model.spec, model.task
        self._models = [model]  # in a list, so that its weights are not saved twice
        self._functions = [limit for limit in task.limits if limit.function]
        columns = model.width + len(task.info_keys) + len(self._functions) + 1
        sides, self.limit_of_edge = [], []
        for index, (limit, scale) in enumerate(zip(task.limits, spec.scales, strict=True)):
            for sign, bound in ((1, limit.low), (-1, limit.high)):
                if bound is not None:
                    sides.append(side := torch.zeros(columns))
                    side[self._column(limit)], side[-1] = sign / scale, -sign * bound / scale
                    self.limit_of_edge.append(index)
        self.register_buffer("edges", torch.stack(sides, 1), False)

    def margins(self, state: Tensor) -> Tensor:
        if self._functions:
            state = torch.column_stack([state, *self._values(state)])
        return torch.addmm(self.edges[-1], state, self.edges[:-1])

    def margin_errors(self, imagined: Tensor, real: Tensor) -> Tensor:
        error = self.margins(imagined.flatten(0, 1)) - self.margins(real.flatten(0, 1))
        return error.abs().unflatten(0, imagined.shape[:2])

    def _column(self, limit: Limit) -> int:
        (model,) = self._models
        keys = model.task.info_keys
        if limit.function:
            return model.width + len(keys) + self._functions.index(limit)
        if limit.info:
            return model.width + keys.index(limit.info)
        return model.spec.entries.index(limit.entry)

    def _values(self, state: Tensor) -> list[Tensor]:
        (model,) = self._models
        obs, std = model.observe(state), model.dynamics.input_std[0, : model.size]
        functions = (partial(limited_value, model.task, it, info={}) for it in self._functions)
        std = torch.addmv(model.lacking, model.placing.T, std)
        return [with_gradients(function, obs, std) for function in functions]
