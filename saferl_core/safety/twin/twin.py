"""An imagined world, put together from its four parts."""

import torch
from torch import Tensor, nn

from saferl_core.common.errors import SaferlError
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.safety.twin.backups import Backup
from saferl_core.safety.twin.parts import Constraints, Model, Region
from saferl_core.safety.twin.settings import TwinSettings

_MIN_ROWS = 30  # fewer cannot even fix a linear model of one entry
_SEEN = 2048  # real states that are kept: enough to span the data
_POOL = 4096  # survivors that are kept; a fit replaces each about ten times
_REAL_SHARE = 0.1  # of starts, so that the pool never drifts away from the data
_PUSH = 0.4  # of the region's radius: far enough to cross it within a fit
# A plant that is held near rest hardly changes in a step. An error is then weighed against the
# change that would add up to the entry's own standard deviation in so many steps.
_DRIFT_STEPS = 25
_RUNAWAY = 4.0  # radii of the region at which a roll-out is held, so that it stays finite
_HELD = 0.98  # of that distance: a roll-out this far out has crashed, whatever the limits say


class Twin(nn.Module):
    """`seen` and `pool` hold a state's readings, and then its history of actions."""

    seen: Tensor  # some real states
    pool: Tensor  # states that recovery has survived
    bounds: Tensor  # the lowest and highest entries that a roll-out can reach
    calm_margin: Tensor  # for each limit, the least in a typical episode of the first data
    widening: Tensor  # for each limit, more margin to keep for the model's error
    chosen: Tensor  # the backup that recovery is built on

    def __init__(
        self, model: Model, constraints: Constraints, region: Region, backups: dict[str, Backup]
    ) -> None:
        super().__init__()
        self.model, self.constraints, self.region = model, constraints, region
        self.spec, self.task, self.codec = model.spec, model.task, model.codec
        self.backups, self._backups = nn.ModuleDict(backups), list(backups.values())
        self.register_buffer("chosen", torch.zeros((), dtype=torch.long))
        columns = model.width + self.task.history * self.codec.size
        shapes = {"seen": (_SEEN, columns), "pool": (_POOL, columns), "bounds": (2, model.size)}
        shapes_of_limits = dict.fromkeys(("calm_margin", "widening"), (len(self.task.limit_names),))
        for name, shape in (shapes | shapes_of_limits).items():
            self.register_buffer(name, torch.zeros(shape))

    @property
    def backup(self) -> Backup:
        return self._backups[int(self.chosen)]

    def fit_backups(self, steps: TransitionsWithPast, settings: TwinSettings) -> None:
        """An LQR that has lost its law gives way to the copy of the controller."""
        for backup in self._backups:
            backup.fit(self, self.teachable(steps), settings)
        if not self.backup.exists:
            self.chosen.fill_(1)

    @property
    def fitted(self) -> bool:
        return bool(self.region.radius.any())

    def step(self, state: Tensor, actions: Tensor, noise: float = 1.0) -> Tensor:
        """`actions` are encoded: this step's, and then those of the task's history."""
        state, size = self.model.step(state, actions, noise), self.model.size
        if not self.model.can_run_away:
            return state
        entries = state[:, :size].clamp(*self.bounds)
        return torch.cat([entries, state[:, size:]], 1) if state.shape[1] > size else entries

    def clearances(self, state: Tensor, widened: bool = True) -> Tensor:
        """Margins [rows, edges] to a crash. Running away is one, or a limit that lies further out
        than a roll-out is followed would never be reached."""
        margins = self.constraints.margins(state)
        if widened:
            margins = margins - self.widening[self.constraints.limit_of_edge]
        if not self.model.can_run_away:
            return margins
        return torch.cat([margins, torch.where(self.runs_away(state), -1.0, 1.0)[:, None]], 1)

    @property
    def edge_names(self) -> list[str]:
        """Of its clearances."""
        limits = [f"the limit {self.task.limit_names[at]}" for at in self.constraints.limit_of_edge]
        return [*limits, "a runaway"] if self.model.can_run_away else limits

    def runs_away(self, state: Tensor) -> Tensor:
        (low, high), entries = self.bounds, state[:, : self.model.size].detach()
        away = (2 * entries - low - high).abs() >= _HELD * (high - low)
        return (away & (self.model.bound > 0)).any(1)

    def margins(self, state: Tensor, reach: float = 0.0) -> Tensor:
        """To a crash, and to the edge of its own knowledge, or `reach` beyond that."""
        trust = self.region.margins(self.model.coordinates(state)) + reach
        return torch.cat([self.clearances(state), trust], 1)

    def inputs(self, state: Tensor, history: Tensor, others: Tensor | None = None) -> Tensor:
        """What a shield reads, in the task's layout. `history` is encoded."""
        model, codec = self.model, self.codec
        pieces = [model.observe(state, others)]
        if self.task.history:
            sent = history.unflatten(1, (-1, codec.size))
            pieces.append(codec.centre.addcmul(codec.radius, sent).flatten(1))
        for start in range(model.size, model.width, model.size):
            pieces.append(model.observe(state[:, start:], others))
        return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]

    def pushed_survivors(self, count: int) -> tuple[Tensor, Tensor]:
        """States and their histories, pushed about, so that the pool creeps out to the edge of
        what is recoverable. All readings of a window move alike."""
        model, device = self.model, self.pool.device
        pushed = self.pool[torch.randint(_POOL, (count,), device=device)]
        entries, history = pushed[:, : model.size], pushed[:, model.width :]
        strength = _PUSH * torch.rand_like(entries[:, :1])
        push = self.region.radius[: model.size] * strength * (2 * torch.rand_like(entries) - 1)
        if self.task.exogenous:
            push = torch.where(
                model.exogenous, (entries + push).clamp(*self.bounds) - entries, push
            )
        pushed[:, : model.width] += push.repeat(1, 1 + self.task.window)
        if not self.task.window:  # or the readings would tell of other actions
            history.add_(strength * (2 * torch.rand_like(history) - 1)).clamp_(-1, 1)
        real = torch.rand_like(strength) < _REAL_SHARE
        rows = torch.where(real, self.seen[torch.randint(_SEEN, (count,), device=device)], pushed)
        return model.complete(rows[:, : model.width]), rows[:, model.width :]

    def remember(self, state: Tensor, history: Tensor) -> None:
        survivors = torch.cat([state[:, : self.model.width], history], 1)[:_POOL]
        self.pool[torch.randperm(_POOL, device=state.device)[: len(survivors)]] = survivors

    def teachable(self, steps: TransitionsWithPast) -> TransitionsWithPast:
        """What came before an episode is unknown, and so is the state after a logged crash."""
        stood_still = (steps.obs == steps.next_obs)[:, self.task.layout.obs].all(1)
        return steps[(steps.step >= self.task.layout.depth) & ~(steps.ended & stood_still)]

    def fit_model(self, steps: TransitionsWithPast, updates: int) -> None:
        steps, model = self.teachable(steps), self.model
        if len(steps) < max(_MIN_ROWS, 3 * (model.width + self.codec.size)):
            raise SaferlError(
                f"{len(steps)} steps are too few to fit a twin of {model.width} entries. "
                "Make the episodes longer, or give more in sample.files."
            )
        model.fit(steps, updates)
        real = torch.cat([model.readings_of(steps.obs), model.history_of(steps.obs)], 1)
        self.seen[:] = real[torch.randint(len(real), (_SEEN,))]
        if not self.fitted:
            self.pool[:] = real[torch.randint(len(real), (_POOL,))]
        self.pool[:_SEEN] = self.seen

    def settle_region(self, steps: TransitionsWithPast) -> None:
        self.region.close_in(self.model.coordinates(self._readings(self.teachable(steps))))

    def _readings(self, steps: TransitionsWithPast) -> Tensor:
        return torch.cat([self.model.readings_of(obs) for obs in (steps.obs, steps.next_obs)])

    def fit_region(self, steps: TransitionsWithPast, reach: float) -> None:
        steps, model = self.teachable(steps), self.model
        readings = self._readings(steps)
        scale = model.dynamics.output_std[0].clone()
        scale[: model.size].clamp_(min=readings[:, : model.size].std(0) / _DRIFT_STEPS)
        scale[: model.size][model.exogenous] = torch.inf
        some = model.regressors(steps)[:: 1 + len(steps) // _SEEN]
        curvature = model.dynamics.curvature(some, scale)
        self.region.fit(model.coordinates(readings), curvature, reach)
        low, high = readings[:, : model.size].aminmax(dim=0)
        far = _RUNAWAY * self.region.radius[: model.size]
        far = torch.where(model.exogenous, (high - low) / 2, far)
        self.bounds[:] = (low + high) / 2 + torch.stack([-far, far])

    def errors(self) -> dict[str, float]:
        """Of one step on held-out rows, as a share of each output's standard deviation."""
        shares = self.model.dynamics.relative_error.tolist()
        return dict(zip(self.model.outputs, shares, strict=True))

    def whole_members(self, rows: int) -> int:
        """The least number from `rows` on that the ensemble can share out evenly."""
        return -(-rows // self.spec.members) * self.spec.members
