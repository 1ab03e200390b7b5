"""The verdict on a shield that has met only logs."""

from saferl_core.evaluation.statistics import Figures


def logs_verdict(logs: Figures) -> str:
    found = f"not tested on the machine. In {logs['steps']:,} held-out steps"
    if logs["intervention_rate"] is not None:
        found += f", it would have acted on {logs['intervention_rate']:.1%} of the healthy ones"
    if not logs["violations"]:
        return f"{found}. They hold no violation to warn of."
    warned = [steps for steps in logs["warning_steps"] if steps]
    found += f". It warned of {len(warned):,} of {logs['violations']:,} violations"
    return f"{found}, at least {min(warned):,} steps ahead." if warned else f"{found}."
