"""mini-swe-agent as a Rollcage harness."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register

ROLLCAGE_API = 2

__all__: list[str] = []


@rc.hookimpl
def rollcage_harnesses(register: Register) -> None:
    register("mini-swe-agent", "rollcage_mini_swe_agent.harness:MiniSweAgent", summary="SWE-bench's usual baseline")
