"""A verdict's second line. An agent that stands still breaks no limit, and is of no use."""

from typing import NamedTuple

from saferl_core.evaluation.statistics import Figures

_MOSTLY = 0.5  # of episodes with a stall, or of steps under the shield
_SLIGHT = 0.02  # of the controller's return


class Performance(NamedTuple):
    figures: str
    weaknesses: list[str]

    def __str__(self) -> str:
        judged = f"POOR performance, as {' and '.join(self.weaknesses)}"
        return f"{judged if self.weaknesses else 'Performance'}: {self.figures}."


def performance_of(name: str, metrics: Figures) -> Performance | None:
    """None in a twin, which has no reward."""
    if (figures := metrics[name])["return"] is None:
        return None
    said, weaknesses = [f"a return of {_return(figures)}"], []
    if name == "online" and (reference := metrics.get("reference")):
        said[0] += f", and {_return(reference)} on safety-gymnasium's own physics"
    if controller := metrics.get("controller"):
        said[0] += f", against the controller's {_return(controller)}"
        if figures["return"] < controller["return"]:
            weaknesses.append("it earns less than the controller")
        elif figures["return"] < controller["return"] + _SLIGHT * abs(controller["return"]):
            weaknesses.append("it has learned next to nothing beyond the controller")
        if weaknesses and name == "online":
            said.append(_why_it_learned_little(metrics.get("training", {})))
    if (stalls := figures.get("stall_rate")) is not None:
        said.append(f"it stalls in {stalls:.1%} of episodes")
        if stalls > _MOSTLY:
            weaknesses.append("it mostly stalls")
    if f"{name}_unshielded" in metrics:
        said.append(f"the shield overrules {figures['intervention_rate']:.1%} of its steps")
        if figures["intervention_rate"] > _MOSTLY:
            weaknesses.append("the shield mostly drives")
    return Performance("; ".join(said), weaknesses)


def _why_it_learned_little(training: Figures) -> str:
    updates = training.get("updates", 0)
    if idle := training.get("updates_without_a_reward_model"):
        return f"{idle:,} updates were left out, as the reward could not be learned: set env.reward"
    return f"it made {updates:,} updates: if the controller can be beaten, raise online.steps"


def _return(figures: Figures) -> str:
    low, high = figures["return_lower95"], figures["return_upper95"]
    return f"{figures['return']:.2f}" + ("" if low is None else f" ({low:.2f} to {high:.2f})")
