"""What each action does in the twin, held against what the user says that it does."""

from collections.abc import Iterator

import torch

from saferl_core.common.task import LOGS_ID
from saferl_core.datasets.transitions import TransitionsWithPast
from saferl_core.safety.twin.findings import Check, Effects, FailedCheck
from saferl_core.safety.twin.rollouts import Rollouts
from saferl_core.safety.twin.twin import Twin
from saferl_core.safety.twin.validation import PERSISTENT, persistence

_STEPS = 5  # after any delay: enough for a force to show in a position
_NUDGE = 0.1  # half-ranges
_STARTS = 256
_AGREEING = 0.9  # of the starts, which the members share out
_FELT = 0.05  # of the entry's usual change in a step
_WORDS = {1: "raises", -1: "lowers"}
# Of a step's standard deviation: so small an error leaves no room for a hidden state.
_SLIGHT = 0.05


@torch.no_grad()
def learned_effects(twin: Twin) -> Effects:
    """Of holding each action a little higher, from real states. An effect whose sign depends on
    the state or on the member is left out."""
    model, task = twin.model, twin.task
    real = twin.seen[: twin.whole_members(_STARTS)]
    state, history = model.complete(real[:, : model.width]), real[:, model.width :]
    usual = history[:, : twin.codec.size] if task.history else real.new_zeros(len(real), 1)

    def after(nudge: torch.Tensor) -> torch.Tensor:
        rollouts = Rollouts(twin, state, history)
        for _ in range(_STEPS + task.history - 1):
            rollouts.step(usual + nudge, noise=0)
        return rollouts.state[:, : model.size]

    found: Effects = {}
    least = _FELT * model.dynamics.output_std[0, : model.size]
    nudges = _NUDGE * torch.eye(twin.codec.size, device=real.device)
    for action, nudge in zip(task.action_labels, nudges, strict=True):
        moved = model.near(0.0, after(nudge) - after(-nudge)) * ~model.exogenous
        found[action] = {
            model.outputs[index]: word
            for index in range(model.size)
            for sign, word in _WORDS.items()
            if (sign * moved[:, index] > least[index]).float().mean() >= _AGREEING
        }
    return found


def unconfirmed(learned: Effects) -> str:
    said = [
        f"{a} {word} {entry}" for a, effects in learned.items() for entry, word in effects.items()
    ]
    return (
        f"By these logs, {', '.join(said) or 'no action has a clear effect'}. Logs cannot prove "
        "that, so state what you know in env.effects."
    )


def check_effects(
    twin: Twin, steps: TransitionsWithPast, learned: Effects
) -> Iterator[FailedCheck]:
    task = twin.task
    for action, entry, sign in task.effects:
        label, name = task.action_labels[action], task.entry_names[entry]
        if (found := learned[label].get(name, "has no clear effect on")) != _WORDS[sign]:
            yield FailedCheck(
                Check.WRONG_EFFECT,
                f"env.effects says that {label} {_WORDS[sign]} {name}, but in the twin it {found} "
                "it. If that key is right, the controller answered something that the data lacks. "
                "Log that too, or record again with a larger random dither",
            )
    stated = {action for action, _, _ in task.effects}
    unstated = [label for at, label in enumerate(task.action_labels) if at not in stated]
    if task.id == LOGS_ID and unstated and (task.window or _errs_persistently(twin, steps)):
        name = twin.model.outputs[twin.model.limited_outputs()[0]]
        yield FailedCheck(
            Check.CONFOUNDED_LOGS,
            "the logs do not show the whole state. If their controller saw more, its actions seem "
            "to cause what they only answered. State what each one does, as in env.effects: "
            f"{{{unstated[0]}: {{{name}: raises or lowers}}}}",
        )


def _errs_persistently(twin: Twin, steps: TransitionsWithPast) -> bool:
    model, limited = twin.model, twin.model.limited_outputs()
    lasts = persistence(twin, twin.teachable(steps[steps.episode_order()])) > PERSISTENT
    return bool((lasts & (model.dynamics.relative_error > _SLIGHT))[limited].any())
