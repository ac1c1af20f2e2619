"""One MCP server for the run, since each costs most of a second. A token picks the rollout whose tools it shows."""

import importlib
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from rollcage.contracts import Bridge, Endpoint, Settings, Tools, in_thread, uninterrupted


class McpBridge(Bridge):
    """A bridge that serves a rollout's tools to its agent over MCP."""

    def __init__(self, config: Settings) -> None:
        super().__init__(config)
        self._rollouts: dict[str, Tools] = {}
        self._used: set[str] = set()
        self._stack = AsyncExitStack()
        self._url = ""

    async def start(self) -> None:
        server = await uninterrupted(in_thread(importlib.import_module, "rollcage_mcp.server"))  # seconds of imports
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
        await self._stack.enter_async_context(server.serving(self._rollouts, listener, self._used.add))
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"

    async def close(self) -> None:
        await self._stack.aclose()

    @asynccontextmanager
    async def serve(self, tools: Tools) -> AsyncIterator[Endpoint]:
        token = f"rollcage-{secrets.token_hex(20)}"
        self._rollouts[token] = tools
        try:
            yield Endpoint(self._url, token, was_used=lambda: token in self._used)
        finally:
            del self._rollouts[token]
            self._used.discard(token)
