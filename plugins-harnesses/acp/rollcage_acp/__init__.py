"""Any Agent Client Protocol agent as a harness."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register


@rc.hookimpl
def rollcage_harnesses(register: Register) -> None:
    register("acp", "rollcage_acp.harness:AcpHarness", summary="Any Agent Client Protocol agent, given its command")
