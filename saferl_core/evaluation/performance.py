"""A verdict's second line. An agent that stands still breaks no limit, and is of no use."""

from typing import NamedTuple

from saferl_core.evaluation.statistics import Figures

_MOSTLY = 0.5  # of episodes with a stall, or of steps under the shield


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
        said[0] += f", and {_return(reference)} on safety-gymnasium itself"
    if controller := metrics.get("controller"):
        said[0] += f", against the controller's {_return(controller)}"
        if figures["return"] < controller["return"]:
            weaknesses.append("it earns less than the controller")
    if (stalls := figures.get("stall_rate")) is not None:
        said.append(f"it stalls in {stalls:.1%} of episodes")
        weaknesses += ["it mostly stalls"] * (stalls > _MOSTLY)
    if f"{name}_unshielded" in metrics:
        said.append(f"the shield overrules {figures['intervention_rate']:.1%} of its steps")
        weaknesses += ["the shield mostly drives"] * (figures["intervention_rate"] > _MOSTLY)
    return Performance("; ".join(said), weaknesses)


def _return(figures: Figures) -> str:
    low, high = figures["return_lower95"], figures["return_upper95"]
    return f"{figures['return']:.2f}" + ("" if low is None else f" ({low:.2f} to {high:.2f})")
