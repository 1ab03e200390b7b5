"""Learning a shield in the twin: recovery by gradient through it, and the critic by regression."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.settings import RISK_AT_A_LIMIT
from saferl_core.nn.critics import QuantileCritic
from saferl_core.nn.descent import Descent, Diagnostics, cosine_pace
from saferl_core.nn.encoders import CLIP
from saferl_core.nn.objectives import CriticFit
from saferl_core.safety.settings import CriticSettings
from saferl_core.safety.twin.dynamics import ridge
from saferl_core.safety.twin.rollouts import (
    Rollouts,
    draw_starts,
    random_actions,
    random_history,
    varied_rollouts,
)
from saferl_core.safety.twin.settings import TwinSettings
from saferl_core.safety.twin.twin import Twin

_BARRIER = 0.2  # the margin under which recovery's cost rises: twice what the shield keeps
_SHARPNESS = 10.0  # of that rise, which so is smooth over a tenth of a unit
_REST_WEIGHT = 0.2  # low enough that no limit is risked for the sake of coming to rest
_LOGIT_WEIGHT = 1e-3  # keeps tanh out of saturation, where no gradient returns
_COST_FLOOR = 0.05  # under the logarithm, so that starts which are safe anyway count little
_FIRST_RATE = 1e-2  # of Adam; a refit only adjusts, and takes half
_RESIDUAL_RATE = 0.01  # times the actions' deviation, on top of a regulator that is nearly right
_VISITED_SHARE = 0.4  # of the critic's rows, where a shield exists to show them
_LARGEST_SLOPE = 1.0  # of one roll-out's loss along one action's logit
_BETAS = (0.7, 0.95)  # short memories, as each update changes where roll-outs go
_ROLLOUTS = 128  # in an update
_FIRST_HORIZON = 8  # steps; through more, an untrained policy's gradient explodes
_CHUNK = 2048  # roll-outs at once: these still fit the processor's cache
_LONG_RUN = 4  # horizons, over which a rival for recovery is followed
_BROKEN_PROMISE = 20.0  # starts that are refused, for each that is passed and crashes
_HOPELESS = -0.05  # a margin at which no worse actuator would change the shield's decision
_LEAN = 0.9  # the weight of an error towards "safe", against 0.1 for one towards "risky"


def recovery_loss(
    margins: Tensor, resting_cost: Tensor, logits: Tensor, terminal: Tensor
) -> Tensor:
    """E log(floor + mean over time of [Σ barrier(margin) + rest + logits²] + barrier(terminal)).

    Each but the terminal margin is [steps, starts, ...]. The logarithm keeps hopeless starts from
    drowning the others.
    """
    cost = functional.softplus(_BARRIER - margins, _SHARPNESS).sum(2)
    cost = cost + _REST_WEIGHT * resting_cost + _LOGIT_WEIGHT * logits.square().sum(2)
    ending = functional.softplus(_BARRIER - terminal, _SHARPNESS)
    return (_COST_FLOOR + cost.mean(0) + ending).log().mean()


def leaning_loss(logits: Tensor, risk: Tensor) -> Tensor:
    """Cross-entropy of [members, batch, 1], weighed by the error's side.

    Its minimum is an expectile, and unlike squared error it can move a saturated sigmoid.
    """
    weights = torch.where(logits.detach().sigmoid() < risk, _LEAN, 1 - _LEAN)
    return functional.binary_cross_entropy_with_logits(logits, risk, weights)


def fit_recovery(shield: SafetyModel, twin: Twin, settings: TwinSettings, new: bool) -> Diagnostics:
    """Of the network on the regulator and the regulator alone, the one that recovers from more
    starts is kept. If both fail from most, a first fit also tries the network alone, and if that
    wins, refits go on with it."""
    updates = settings.recovery_updates if new else -(-settings.recovery_updates // 4)
    has_regulator = twin.regulator is not None and twin.regulator.stabilises
    if not (has_regulator and (new or shield.regulator.any())):
        return _descend(shield, twin, settings, updates, new)
    rivals = {"regulated": shield, "linear": copy.deepcopy(shield)}
    untrained = copy.deepcopy(shield)
    _lay_regulator(rivals["linear"], twin, alone=True)
    _lay_regulator(shield, twin, alone=new)
    on_top = -(-updates // 2) if new else updates
    deviation = twin.model.dynamics.input_deviation[0, twin.model.width :].mean().item()
    found = _descend(shield, twin, settings, on_top, new=False, rate=_RESIDUAL_RATE * deviation)
    starts = draw_starts(twin, shield, _CHUNK // 4)
    shares = {name: _recovered_share(it, twin, starts, settings) for name, it in rivals.items()}
    if new and max(shares.values()) < 0.5:
        _descend(untrained, twin, settings, updates, new)
        rivals["learned"] = untrained
        shares["learned"] = _recovered_share(untrained, twin, starts, settings)
    shield.load_state_dict(rivals[max(shares, key=shares.__getitem__)].state_dict())
    return found | {f"recovered_share_{name}": share for name, share in shares.items()}


@torch.no_grad()
def _lay_regulator(shield: SafetyModel, twin: Twin, alone: bool) -> None:
    """The linear law, as weights on the shield's features, which are linear in its state."""
    assert twin.regulator is not None and shield.recovery is not None
    for weights in shield.recovery.net.last.parameters() if alone else ():
        weights.zero_()
    model, count = twin.model, len(twin.seen)
    jitter = model.dynamics.output_deviation[0, : model.size].repeat(1 + twin.task.window)
    readings = twin.seen[:, : model.width]
    state = model.complete(readings + 0.1 * jitter * torch.randn_like(readings))
    probes = Rollouts(twin, state, random_history(twin, count))
    features = shield.encoder.forward(probes.inputs())
    unclipped = features.abs().amax(1) < CLIP
    logits = twin.regulator.logits(probes.regulated_state())
    shield.regulator[:] = ridge(features[unclipped], logits[unclipped])


def _descend(
    shield: SafetyModel,
    twin: Twin,
    settings: TwinSettings,
    updates: int,
    new: bool,
    rate: float = 0.0,
) -> Diagnostics:
    assert shield.recovery is not None
    horizon, rate = settings.horizon, rate or (_FIRST_RATE if new else _FIRST_RATE / 2)
    descent = Descent("recovery", shield.recovery.parameters(), rate, betas=_BETAS, clip=1.0)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        grown = min(1.0, 3 * update / updates) if new else 1.0
        steps = min(horizon, round(_FIRST_HORIZON + grown * (horizon - _FIRST_HORIZON)))
        start, history = draw_starts(twin, shield, _ROLLOUTS)
        rollouts, states, logits = varied_rollouts(twin, start, history, settings), [], []
        halfway = rollouts.regulated_state()
        for step in range(steps):
            halfway = rollouts.regulated_state().detach() if step == steps // 2 else halfway
            logits.append(shield.recovery_logits(shield.encoder.forward(rollouts.inputs())))
            states.append(rollouts.step(logits[-1].tanh()))
            if twin.regulator is not None:
                logits[-1].register_hook(_clipped)
        path = torch.cat(states)
        margins = twin.margins(path).view(steps, len(start), -1)
        resting_cost = twin.region.resting_cost(twin.model.coordinates(path)).view(steps, -1)
        terminal = twin.terminal_margin(halfway, rollouts.regulated_state())
        loss = recovery_loss(margins, resting_cost, torch.stack(logits), terminal)
        diagnostics |= descent.minimise(loss, 1 - update / updates)
        survived = margins.amin((0, 2)) > 0
        twin.remember(start[survived], history[survived])
    return diagnostics


def _clipped(gradient: Tensor) -> Tensor:
    """Along a roll-out that falls, the gradient grows as the fall does, and drowns the rest."""
    most = _LARGEST_SLOPE / _ROLLOUTS
    return gradient.clamp(-most, most)


@torch.no_grad()
def _recovered_share(
    shield: SafetyModel, twin: Twin, starts: tuple[Tensor, Tensor], settings: TwinSettings
) -> float:
    """Less the starts that it only seems to recover from, and crashes from after the horizon. The
    critic would pass those, so each weighs as much as many that it must refuse."""
    action = shield.recover(twin.inputs(*starts))
    seems = least_margins(shield, twin, starts, action, settings) > 0
    rollouts, steps = varied_rollouts(twin, *starts, settings), _LONG_RUN * settings.horizon
    crashes = _follow(shield, rollouts, action, steps, twin.clearances) < _HOPELESS
    return (seems.float() - _BROKEN_PROMISE * (seems & crashes)).mean().item()


def least_margins(
    shield: SafetyModel,
    twin: Twin,
    starts: tuple[Tensor, Tensor],
    action: Tensor,
    settings: TwinSettings,
) -> Tensor:
    """For each start, if recovery takes over after `action`, with true and faulty actuators."""
    state, history = starts
    rollouts, half = Rollouts(twin, state, history), settings.horizon // 2
    least = _follow(shield, rollouts, action, half, twin.margins)
    halfway, action_then = rollouts.regulated_state(), shield.recover(rollouts.inputs())
    least = least.minimum(
        _follow(shield, rollouts, action_then, settings.horizon - half, twin.margins)
    )
    least = least.minimum(twin.terminal_margin(halfway, rollouts.regulated_state()))
    # Faulty actuators must respect the limits. Were they held to the trusted region too, which
    # begins smaller than their error, it could never grow.
    safe = (least > _HOPELESS).nonzero()[:, 0]
    if len(safe) and (settings.gain_error or settings.delay):
        safe = safe[torch.arange(twin.whole_members(len(safe)), device=safe.device) % len(safe)]
        for gain in (1 - settings.gain_error, 1 + settings.gain_error):
            faulty = Rollouts(twin, state[safe], history[safe], gain, settings.delay)
            found = _follow(shield, faulty, action[safe], settings.horizon, twin.clearances)
            if twin.regulator is not None and twin.regulator.stabilises:
                found = found.minimum(twin.regulator.margin_ahead(faulty.regulated_state()))
            least.scatter_reduce_(0, safe, found, "amin")
    return least


def _follow(
    shield: SafetyModel,
    rollouts: Rollouts,
    action: Tensor,
    steps: int,
    margins: Callable[[Tensor], Tensor],
) -> Tensor:
    least = margins(rollouts.step(action))
    for _ in range(steps - 1):
        least = least.minimum(margins(rollouts.step(shield.recover(rollouts.inputs()))))
    return least.amin(1)


@torch.no_grad()
def _labelled_rows(
    shield: SafetyModel, twin: Twin, settings: TwinSettings, visited: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, a random action, and the least margin after it."""
    chunks, rows, codec = [], settings.imagined_rows, twin.codec
    for first in range(0, rows, _CHUNK):
        state, history = starts = draw_starts(twin, shield, min(_CHUNK, rows - first))
        if visited is not None:
            share = int(_VISITED_SHARE * len(state))
            ours = torch.randperm(len(state), device=state.device)[:share]
            theirs = torch.randint_like(ours, len(visited[0]))
            state[ours], history[ours] = visited[0][theirs], visited[1][theirs]
        inputs, action = twin.inputs(state, history), random_actions(twin, len(state))
        if codec.limits_change:
            reach = (codec.reach / codec.radius).clamp(max=1)
            last = history[:, : codec.size] * (reach < 1)
            action = Rollouts(twin, state, history).reachable((last + reach * action).clamp(-1, 1))
        elif twin.regulator is not None:  # on an unstable plant, few random actions are safe
            action = action.lerp(
                shield.recover(inputs), (2 * torch.rand_like(action[:, :1]) - 1).relu()
            )
        least = least_margins(shield, twin, starts, action, settings)
        survived = (least > 0).nonzero()[: _CHUNK // 4, 0]
        twin.remember(state[survived], history[survived])
        chunks.append((shield.encoder.forward(inputs), action, least))
    features, action, least = map(torch.cat, zip(*chunks, strict=True))
    return features, action, least


def fit_critic(
    shield: SafetyModel,
    twin: Twin,
    settings: CriticSettings,
    updates: int,
    caution: float,
    visited: tuple[Tensor, Tensor] | None = None,
) -> Diagnostics:
    """risk = 0.7 + caution - least margin. Each label is a whole imagined recovery, so there is
    no bootstrapping. `visited` are states and histories that the shield really leads to."""
    features, action, least = _labelled_rows(shield, twin, settings.twin, visited)
    risk = (RISK_AT_A_LIMIT + caution - least).clamp(0, 1).unsqueeze(1)
    regress = _regression(shield, settings)
    diagnostics: Diagnostics = {}
    for update in range(updates):
        rows = torch.randint(len(risk), (settings.batch_size,), device=risk.device)
        diagnostics |= regress(
            features[rows], action[rows], risk[rows], cosine_pace(update / updates)
        )
    return diagnostics | {"imagined_crash_share": (least < 0).float().mean().item()}


def _regression(
    shield: SafetyModel, settings: CriticSettings
) -> Callable[[Tensor, Tensor, Tensor, float], Diagnostics]:
    critic = shield.critic
    if isinstance(critic, QuantileCritic):  # its measure does the leaning
        fit = CriticFit("safety_critic", critic, settings.learning_rate, settings.huber)
        return lambda x, action, risk, pace: fit.regress(
            x, action, risk, torch.ones_like(risk), pace
        )
    descent = Descent("safety_critic", critic.parameters(), settings.learning_rate)

    def regress(features: Tensor, action: Tensor, risk: Tensor, pace: float) -> Diagnostics:
        logits = critic.embed(features, action)
        return descent.minimise(leaning_loss(logits, risk.expand_as(logits)), pace)

    return regress
