"""The steps and violations that a stage has spent on the task."""

from typing import Any


class StepCounter:
    resumable: tuple[str, ...] = ("steps", "violations")

    def __init__(self) -> None:
        self.steps = self.violations = 0

    def add(self, steps: int, violations: int) -> None:
        self.steps += steps
        self.violations += violations

    def add_earlier(self, steps: int, violations: int) -> None:
        """Those of a stored block of work, which is reused."""
        self.add(steps, violations)

    def witness(self, table: Any) -> None:
        """Of the transitions that the stepping loop has just made."""
        self.add(len(table), int(table.violated.sum()))

    def figures(self, has_cost: bool) -> dict[str, int | None]:
        return {"steps": self.steps, "violations": self.violations if has_cost else None}
