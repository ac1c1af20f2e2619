"""What a run has spent, against its budget."""

from rollcage.config.schema import Budget
from rollcage.records import Usage


class Meter:
    def __init__(self, budget: Budget) -> None:
        self.spent = Usage()
        self._budget = budget

    @property
    def exhausted(self) -> str | None:
        """The part of the budget that is spent."""
        if self._budget.tokens and self.spent.tokens >= self._budget.tokens:
            return "tokens"
        if self._budget.cost and (self.spent.cost or 0) >= self._budget.cost:
            return "cost"
        return None
