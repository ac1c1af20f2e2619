"""Tools over the Model Context Protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register


@rc.hookimpl
def rollcage_bridges(register: Register) -> None:
    register("mcp", "rollcage_mcp.bridge:McpBridge", summary="a task's tools, for an agent in a sandbox")
