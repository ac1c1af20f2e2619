"""Model judges, and a reward for mathematics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register


@rc.hookimpl
def rollcage_rewards(register: Register) -> None:
    register("judge", "rollcage_judges.rewards:Reference", summary="a model compares the reply with the answer")
    register("rubric", "rollcage_judges.rewards:Rubric", summary="a model marks the reply against criteria")
    register("math", "rollcage_judges.mathematics:Math", summary="the final answer is mathematically equal")
