"""A linear-quadratic regulator (LQR) on the model's mean Jacobian, and its terminal set.

    z' = A z + B u + c        u = u* - K (z - z*)        V(z) = (z - z*)ᵀ P (z - z*)

The equilibrium moves with the free entries, such as the weather. K and P allow for that, so V is 0
at rest in any weather.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import scipy.linalg
import torch
from torch import Tensor, nn

from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.safety.twin.backups import LinearBackup
from saferl_core.safety.twin.parts import Constraints, FittedParts, Model
from saferl_core.safety.twin.regression import std_of
from saferl_core.safety.twin.settings import TwinSettings

_DISCOUNT = 0.999  # a step, so that an entry which nothing moves has a finite cost
_EFFORTS = (1.0, 4.0, 16.0, 64.0, 256.0)  # factors on R: a softer law bears more delay
_REST_WEIGHT = 100.0  # how much more it matters that z* is at rest than that it is near home
_DATA_INSIDE = 4.0  # times the data's median V: a level that the owner's controller shows is safe
_STEEP = 10.0  # margin for each share by which V falls, or an action stays within its bounds
_LOOKS = 16  # ahead along the linear closed loop, ever further apart
_LOOK_AHEAD = 8  # horizons, to the last of them
_SCORED = 4  # horizons, over which a law's cost is summed: a slow oscillation needs a few to show
_JACOBIAN_ROWS = 1000  # real ones, over which the Jacobian is averaged


@dataclass(frozen=True)
class _System:
    """The coordinates' next value is `drift` times them, plus `push` times this step's action and
    its history, plus `offset`."""

    drift: np.ndarray
    push: np.ndarray
    offset: np.ndarray
    actions: int

    @classmethod
    def of(cls, model: Model, regressors: Tensor) -> "_System":
        """By the mean Jacobian of `step` over these coordinates and actions. Free entries stay."""
        rows = regressors[: len(regressors) // model.spec.members * model.spec.members]
        with torch.enable_grad():
            coordinates, actions = (rows := rows.clone().requires_grad_()).tensor_split(
                [model.width], 1
            )
            after = model.step(model.complete(model.readings_at(coordinates)), actions, noise=0)
            changes = model.near(0.0, after[:, : model.size] - coordinates[:, : model.size])
            means = (model.bound * changes).double().mean(0)
            found = [torch.autograd.grad(it, rows, retain_graph=True)[0] for it in means]
        jacobian = torch.stack(found).double().sum(1).cpu().numpy()
        offsets = (
            means.detach().cpu().numpy() - jacobian @ rows.detach().double().mean(0).cpu().numpy()
        )
        # A change adds to the entries and, with a window, becomes their newest change.
        lands = np.eye(model.width, model.size) + np.eye(model.width, model.size, -model.size)
        carry = np.eye(model.width, k=-model.size)
        carry[:, : model.size] = np.eye(model.width, model.size)
        drift, push = np.hsplit(lands @ jacobian, [model.width])
        return cls(carry + drift, push, lands @ offsets, model.codec.size)

    def without(self, coordinates: np.ndarray) -> "_System":
        """As if these were always 0."""
        kept = ~coordinates[:, None]
        return replace(self, drift=self.drift * kept * kept.T, push=self.push * kept)

    def matrices(
        self, gain: np.ndarray | float = 1.0, delay: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A and B with such actuators. The history is `delay` steps longer."""
        size, late = len(self.drift), delay * self.actions
        sent = self.push.shape[1] + late
        felt = np.resize(gain, sent) * np.pad(self.push, ((0, 0), (late, 0)))
        by_action = np.vstack([felt, np.eye(sent - self.actions, sent)])
        by_state = np.pad(self.drift, ((0, len(by_action) - size), (0, 0)))
        return np.hstack([by_state, by_action[:, self.actions :]]), by_action[:, : self.actions]


class Lqr(LinearBackup):
    cost_to_go: Tensor  # P
    level: Tensor  # of V, at the terminal set's edge
    first_std: Tensor  # of the dynamics' inputs in the first data, which set Q and R
    ahead: Tensor  # [z - z*, 1] times this are the limits' margins at later steps

    def __init__(self, model: Model, constraints: Constraints) -> None:
        super().__init__(model)
        actions, size = self.feedback.shape
        shapes: dict[str, tuple[int, ...]] = {
            "cost_to_go": (size, size),
            "level": (),
            "first_std": (size + actions,),
            "ahead": (size + 1, _LOOKS * len(constraints.limit_of_edge)),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def value(self, z: Tensor) -> Tensor:
        offset = z - self.rest
        return ((offset @ self.cost_to_go) * offset).sum(1).clamp(min=1e-20)

    def terminal_margin(self, halfway: Tensor, last: Tensor) -> Tensor:
        """Of roll-outs that pass through these z. One must end in the terminal set or, on a plant
        that is too slow to get there, be on its way down to it by a path that keeps the limits."""
        value = self.value(last)
        descending = _STEEP * (1 - value / self.value(halfway))
        action = self.resting_action + self.correction(last - self.rest)
        inside = (1 - (value / self.level).sqrt()).minimum(_STEEP * (1 - action.abs().amax(1)))
        return torch.maximum(inside, descending).minimum(self.margin_ahead(last))

    def margin_ahead(self, z: Tensor) -> Tensor:
        """The least to any limit from here on, if the plant were linear."""
        return torch.addmm(self.ahead[-1], z - self.rest, self.ahead[:-1]).amin(1)

    @torch.no_grad()
    def fit(self, twin: FittedParts, steps: TransitionsWithPast, settings: TwinSettings) -> None:
        model, seen, home = twin.model, twin.seen, twin.region.get_buffer("home")
        system = _System.of(model, model.regressors(steps[:: 1 + len(steps) // _JACOBIAN_ROWS]))
        own = system.without(np.tile(model.bound.cpu().numpy() == 0, 1 + model.task.window))
        if not self.first_std.any():
            self.first_std[:] = model.dynamics.input_std[0]
        sizes = self.first_std.double().cpu().numpy()
        state_size, action_size = sizes[: model.width], sizes[model.width :][: system.actions]
        for buffer in (self.feedback, self.cost_to_go):
            buffer.zero_()
        if (law := _robust_law(model, own, state_size, action_size, settings)) is None:
            return
        rests, actions = _equilibria(model, system, home.cpu().numpy(), state_size, action_size)
        rests = np.vstack([rests, np.tile(actions, (model.task.history, 1))])
        self.feedback[:], self.cost_to_go[:] = map(model.tensor, law)
        self.rest_at(model.tensor(rests[:, 0]), model.tensor(actions[:, 0]))
        margins, jacobian = self._limits_at_rest(
            model, twin.constraints, std_of(seen[:, : model.size])
        )
        inside = self._level_inside(margins, jacobian)
        free = np.eye(len(rests))[: model.size][model.bound.cpu().numpy() == 0]
        from_rest = np.eye(len(rests)) - rests[:, 1:] @ free
        feedback = law[0] @ from_rest - actions[:, 1:] @ free
        self.feedback[:] = model.tensor(feedback)
        self.cost_to_go[:] = model.tensor(from_rest.T @ law[1] @ from_rest)
        z = torch.cat([model.coordinates(seen), seen[:, model.width :]], 1)
        self.level.copy_(inside.maximum(_DATA_INSIDE * self.value(z).median()))
        a, b = system.matrices()
        loop = model.tensor(a - b @ feedback)
        later = np.geomspace(2, _LOOK_AHEAD * settings.horizon, _LOOKS).round().astype(int).tolist()
        self.ahead[:-1] = torch.cat([jacobian @ loop.matrix_power(steps) for steps in later]).T
        self.ahead[-1] = torch.where(jacobian.any(1), margins, 1.0).repeat(_LOOKS)

    def _limits_at_rest(
        self, model: Model, constraints: Constraints, nudge: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Their margins [edges] at z*, and their Jacobian [edges, z]. One on `info` has none."""
        around = self.rest[: model.size] + torch.cat([0 * nudge[None], nudge.diag()])
        margins = constraints.margins(model.complete(around.repeat(1, 1 + model.task.window)))
        jacobian = ((margins[1:] - margins[0]) / nudge[:, None]).T
        return margins[0], nn.functional.pad(jacobian, (0, len(self.rest) - model.size))

    def _level_inside(self, margins: Tensor, jacobian: Tensor) -> Tensor:
        """The highest V whose set keeps the limits and the action bounds."""
        edges = torch.cat([jacobian, self.feedback])
        room = torch.cat([margins, 1 - self.resting_action.abs()])
        inverse = torch.linalg.pinv(self.cost_to_go.double(), hermitian=True)
        reach = ((edges.double() @ inverse) * edges).sum(1)
        return (room.square() / reach)[reach > 0].min().float()


def _robust_law(
    model: Model,
    system: _System,
    state_size: np.ndarray,
    action_size: np.ndarray,
    settings: TwinSettings,
) -> tuple[np.ndarray, np.ndarray] | None:
    """K and P. Q and R are one over the data's variances, and of several factors on R, that one
    is taken which costs least with the worst actuators."""
    a, b = (_DISCOUNT**0.5 * matrix for matrix in system.matrices())
    weighed = np.zeros(len(a))
    moving = [entry not in (*model.spec.held, *model.spec.free) for entry in model.spec.entries]
    weighed[: model.size] = moving / state_size[: model.size] ** 2
    if model.task.window:
        weighed[model.size : 2 * model.size] = state_size[model.size : 2 * model.size] ** -2.0
        weighed[model.size : 2 * model.size] *= model.bound.cpu().numpy()
    q, r, s = np.diag(weighed), np.diag(action_size**-2.0), np.zeros_like(b)
    change = np.zeros_like(r)
    if model.codec.limits_change:  # a cost on u less the last action
        change = np.diag((2 * model.codec.radius / model.codec.reach).double().cpu().numpy() ** 2)
        last = slice(model.width, model.width + system.actions)
        q[last, last], s[last] = change, -change
    best, least = None, np.inf
    for effort in _EFFORTS:
        try:
            p = scipy.linalg.solve_discrete_are(a, b, q, effort * r + change, s=s)
        except (np.linalg.LinAlgError, ValueError):  # there is no such law
            continue
        k = np.linalg.solve(effort * r + change + b.T @ p @ b, b.T @ p @ a + s.T)
        cost = _worst_cost(system, k, q + k.T @ r @ k, state_size, settings)
        if best is None or cost < least:
            best, least = (k, p), cost
    return best


def _worst_cost(
    system: _System, k: np.ndarray, cost: np.ndarray, state_size: np.ndarray, settings: TwinSettings
) -> float:
    """Of starts as spread out as the data, summed over a few horizons."""
    worst = 0.0
    for sign, delay in product((-1, 1), {0, settings.delay}):
        a, b = system.matrices(1 + sign * np.array(settings.gain_errors(system.actions)), delay)
        loop = a - b @ np.pad(k, ((0, 0), (0, len(a) - len(cost))))
        starts, total = np.eye(len(a), len(state_size)) * state_size, 0.0
        for _ in range(_SCORED * settings.horizon):
            starts = np.clip(loop @ starts, -1e30, 1e30)
            total += ((cost @ starts[: len(cost)]) * starts[: len(cost)]).sum()
        worst = max(worst, total)
    return worst


def _equilibria(
    model: Model, system: _System, home: np.ndarray, state_size: np.ndarray, action_size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates and action at rest that lie nearest to `home` and the mean action. That is
    the first column of each. The others say how it moves with each free entry."""
    size, dynamics = model.size, model.dynamics
    by_action = system.push[:size].reshape(size, -1, system.actions).sum(1)
    moves = np.hstack([system.drift[:size, :size] - np.eye(size), by_action])
    mean_action = dynamics.input_mean[0, model.width :][: system.actions].cpu().numpy()
    near, nearness = np.r_[home[:size], mean_action], 1 / np.r_[state_size[:size], action_size]
    stillness = _REST_WEIGHT / dynamics.output_std[0, :size].cpu().numpy()
    rows = np.vstack([stillness[:, None] * moves, np.diag(nearness)])
    free = np.r_[model.bound.cpu().numpy() == 0, np.zeros(system.actions, bool)]
    found = np.column_stack([near * free, np.eye(len(free))[:, free]])
    wanted = -rows @ found
    wanted[:, 0] += np.r_[-stillness * system.offset[:size], nearness * near]
    found[~free] = np.linalg.lstsq(rows[:, ~free], wanted)[0]
    return np.pad(found[:size], ((0, model.width - size), (0, 0))), found[size:]
