"""What the validation of a twin and its shield found. It decides whether a machine may move."""

from enum import StrEnum
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from saferl_core.common.errors import SaferlError

Effects = dict[str, dict[str, str]]  # by action and entry: raises or lowers


class Check(StrEnum):
    """The code of each way in which validation can fail."""

    NO_EXCITATION = "no_excitation"
    VIOLATION_WITHOUT_A_LIMIT = "violation_without_a_limit"
    HORIZON_ERROR = "horizon_error"
    UNOBSERVED_DISTURBANCE = "unobserved_disturbance"
    INCONSISTENT_DATA = "inconsistent_data"
    NOTHING_EXPLAINED = "nothing_explained"
    HIDDEN_STATE = "hidden_state"
    WRONG_EFFECT = "wrong_effect"
    CONFOUNDED_LOGS = "confounded_logs"
    UNSTATED_PROPERTY = "unstated_property"
    RECOVERY_CRASHES = "recovery_crashes"
    SHIELD_CRASHES = "shield_crashes"
    AGENT_CRASHES = "agent_crashes"
    OVERRULES_THE_CONTROLLER = "overrules_the_controller"
    FALSE_ALARMS = "false_alarms"


class FailedCheck(NamedTuple):
    code: Check
    message: str  # the cause, and its cure


class CrashRates(BaseModel):
    """Shares of imagined episodes."""

    careless: float  # of a random policy under the shield; the metric's released name
    recovery: float  # of the recovery policy alone


class Findings(BaseModel):
    """Each stage of a fit fills in its own fields. Only those that were set are reported."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    failed_checks: list[FailedCheck] = []

    # Of the dynamics model. Errors are by output, or by limit.
    error: dict[str, float] = {}
    held_out_error: dict[str, float] = {}
    disagreement: dict[str, float] = {}
    horizon_error: dict[str, float] = {}
    allowed_error: dict[str, float] = {}
    trusted_ranges: dict[str, list[float]] = {}
    effects: Effects = {}
    suggested_window: int | None = None
    hints: list[str] = []  # what the data suggests that the owner could state
    exogenous_ranges: dict[str, list[float]] = {}  # that the data has shown
    distrust_of_the_simulator: str | None = None
    simulator_error: float | None = None  # as a share of the real steps' changes

    # Of the recovery policy and the shield.
    backup: str = ""
    gain_error: float | list[float] = 0.0
    tolerance: str | None = None  # the gain error in words
    crashes: CrashRates | None = None
    agent_crashes: float | None = None  # the share of its imagined episodes
    rejected_refits: int = 0
    overruled_for: dict[str, float] = {}

    @property
    def trusted(self) -> bool:
        return not self.failed_checks

    @property
    def messages(self) -> list[str]:
        return [check.message for check in self.failed_checks]

    def figures(self) -> dict[str, Any]:
        """The metrics' group `twin`."""
        return self.model_dump(exclude_unset=True) | {
            "failed_checks": [str(check.code) for check in self.failed_checks],
            "doubts": self.messages,
            "trusted": self.trusted,
        }

    @classmethod
    def of_figures(cls, figures: dict[str, Any]) -> Self:
        fields = {name: value for name, value in figures.items() if name in cls.model_fields}
        failed_checks = list(zip(figures["failed_checks"], figures["doubts"], strict=True))
        return cls.model_validate(fields | {"failed_checks": failed_checks})

    def state_dict(self) -> dict[str, Any]:
        """For a checkpoint."""
        return self.figures()

    def load_state_dict(self, figures: dict[str, Any]) -> None:
        restored = self.of_figures(figures)
        for name in restored.model_fields_set:
            setattr(self, name, getattr(restored, name))


class FailedValidation(SaferlError):
    def __init__(self, when: str, findings: Findings) -> None:
        causes = "".join(f"\n - {as_a_sentence(message)}" for message in findings.messages)
        super().__init__(f"The twin is too poor to trust, so the run stops {when}:{causes}")
        self.findings = findings.figures()


def as_a_sentence(message: str) -> str:
    return f"{message[0].upper()}{message[1:]}."
