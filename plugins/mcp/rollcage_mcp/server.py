"""The MCP server itself, on the `mcp` package."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rollcage.contracts import Tools
from rollcage.errors import RolloutError, ToolServerError
from rollcage.records import ToolCall, dumps
from rollcage_mcp import wire


class _EmbeddedServer(uvicorn.Server):
    """A uvicorn server that leaves signals to the run."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Ctrl-C is the run's


@contextlib.asynccontextmanager
async def serving(
    rollouts: Mapping[str, Tools], listener: socket.socket, on_use: Callable[[str], None]
) -> AsyncIterator[None]:
    """`rollouts` are by token. `on_use` gets the token of each rollout whose tools are listed or called."""
    config = uvicorn.Config(
        _app(rollouts, on_use), log_config=None, access_log=False, ws="none", lifespan="on", timeout_graceful_shutdown=1
    )
    server = _EmbeddedServer(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        while not server.started:
            if (await asyncio.wait([running], timeout=0.01))[0]:
                raise ToolServerError("the MCP server did not start")
        yield
    finally:
        server.should_exit = True
        await running


def _token(headers: Mapping[str, str]) -> str:
    return headers.get("authorization", "").removeprefix("Bearer ")


def _app(rollouts: Mapping[str, Tools], on_use: Callable[[str], None]) -> ASGIApp:
    def tools_for(headers: Mapping[str, str]) -> Tools | None:
        token = _token(headers)
        if token in rollouts:
            on_use(token)
        return rollouts.get(token)

    async def list_tools(context: Any, _: Any) -> types.ListToolsResult:
        specs = tools.specs if (tools := tools_for(context.request.headers)) else []
        listed = [types.Tool(name=s.name, description=s.description, input_schema=s.parameters) for s in specs]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        call = ToolCall(id="", name=asked.name, arguments=dumps(asked.arguments or {}).decode())
        if tools := tools_for(context.request.headers):
            with contextlib.suppress(RolloutError):  # the toolbox has it on record, and fails the rollout
                answer = await tools.call(call)
                return types.CallToolResult.model_validate(wire.write_result(answer))
        return types.CallToolResult(content=[types.TextContent(text="The rollout is over.")], is_error=True)

    server = Server("rollcage", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app(
        stateless_http=True,
        json_response=True,  # clients refuse an event of over 1 MiB, but not a body
        json_cancel_on_disconnect=True,
        max_request_body_size=wire.MAX_MESSAGE_BYTES,
        # The token does what checking the Host header would, and a forward changes the port in it.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = server
        if scope["type"] == "http" and _token(Headers(scope=scope)) not in rollouts:
            app = JSONResponse({"error": "This token is wrong, or its rollout has ended."}, 401)
        elif scope["type"] == "http" and scope["method"] != "POST":  # it never has anything to say unasked
            app = JSONResponse({"error": "Only POST is served."}, 405, {"Allow": "POST"})
        await app(scope, receive, send)

    return guarded
