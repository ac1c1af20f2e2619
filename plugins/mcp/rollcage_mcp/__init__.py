"""Tools over the Model Context Protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register


@rc.hookimpl
def rollcage_bridges(register: Register) -> None:
    register("mcp", "rollcage_mcp.bridge:McpBridge", summary="a task's tools, for an agent in a sandbox")


@rc.hookimpl
def rollcage_placements(register: Register) -> None:
    register("colocated", "rollcage_mcp.colocated:Colocated", summary="in the agent's sandbox")
    register("runtime", "rollcage_mcp.separate:RuntimePlacement", summary="in a sandbox of its own")
    register("command", "rollcage_mcp.external:CommandPlacement", summary="an MCP server on standard input and output")
    register("url", "rollcage_mcp.external:UrlPlacement", summary="an MCP server over HTTP")
