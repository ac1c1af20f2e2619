"""Requests to the API server, which wait for it while it restarts.

The client library supplies credentials and the HTTP session. Bodies stay plain JSON, as a user's pod template is.
"""

from __future__ import annotations

import asyncio
import json
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from rollcage.errors import RollcageError, SandboxError, describe
from rollcage.records import Json
from rollcage_kubernetes.credentials import Credentials

if TYPE_CHECKING:
    import aiohttp
    from kubernetes_asyncio.client import ApiClient

T = TypeVar("T")

PATIENCE = 100  # seconds for which a server that has answered is waited for. The core allows a call 120.
FIRST_PATIENCE = 2  # the same for one that never has, whose address is more likely wrong
CONNECT_SECONDS = 8
REPLY_SECONDS = 40
WATCH_SILENCE = 150  # seconds, in which a live watch has sent a bookmark or two

# A server that has just started refuses everyone until it has read its roles, and a quota is updated by many at once.
_PASSING_WORDS = re.compile(r"cannot \w+ resource|Operation cannot be fulfilled|status unknown for quota")
_random = random.SystemRandom()


class Refusal(RollcageError):
    """An error status from the API server, with its message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message or f"HTTP {status}")
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status in (401, 408, 429) or self.status >= 500 or bool(_PASSING_WORDS.search(str(self)))


class Api:
    """A connection to one namespace of a cluster."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.pods = f"/api/v1/namespaces/{credentials.namespace}/pods"
        self.events = f"/api/v1/namespaces/{credentials.namespace}/events"
        self.jobs = f"/apis/batch/v1/namespaces/{credentials.namespace}/jobs"
        self._clients: list[ApiClient] = []  # the last is current, and the others may still carry streams
        self._signing_in = asyncio.Lock()
        self._signed_in_at = 0.0
        self._has_answered = False

    async def close(self) -> None:
        for client in self._clients:
            await client.close()

    async def call(self, method: str, path: str, body: Json | None = None, accept: str = "", **query: str) -> Json:
        """Make a request that is safe to repeat. Raises `Refusal` or `SandboxError`."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, "Accept": accept or "application/json"}

        async def attempt() -> Json:
            async with await self._send(method, path, query, headers, body, REPLY_SECONDS) as response:
                reply: Json = await response.json()
                return reply

        return await self.patiently(attempt)

    async def delete(self, path: str) -> None:
        """Delete an object, with what it owns, even if it is gone already."""
        try:
            await self.call("DELETE", path, propagationPolicy="Background")
        except Refusal as refusal:
            if refusal.status != 404:
                raise

    async def watch(self, path: str, **query: str) -> aiohttp.ClientResponse:
        """One try at a stream of changes, with one on each line."""
        query |= {"watch": "true", "allowWatchBookmarks": "true"}
        return await self._send("GET", path, query, {}, None, WATCH_SILENCE)

    async def websocket(
        self, path: str, query: Sequence[tuple[str, str]], protocol: str, heartbeat: float | None
    ) -> aiohttp.ClientWebSocketResponse[bool]:
        """One try at a WebSocket. The library's own would ignore the kubeconfig's proxy and server name."""
        import aiohttp

        session, url, options = await self._route(path, {})
        options |= {"params": query, "protocols": [protocol], "heartbeat": heartbeat}
        options["timeout"] = aiohttp.ClientWSTimeout(ws_close=1)
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                socket: aiohttp.ClientWebSocketResponse[bool] = await session.ws_connect(url, **options)
                return socket
        except aiohttp.WSServerHandshakeError as error:
            # The body is lost, so what is final cannot be told from a kubelet or a server that is starting.
            status = 401 if error.status == 401 else 503
            raise Refusal(status, f"exec was answered with HTTP {error.status}") from None

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` while the server is away, busy, or in want of newer credentials."""
        import aiohttp

        deadline = time.monotonic() + (PATIENCE if self._has_answered else FIRST_PATIENCE)
        pause = 0.2
        while True:
            try:
                result = await attempt()
            except Refusal as refusal:
                if not refusal.may_pass or time.monotonic() > deadline:
                    raise
                if refusal.status == 401:
                    await self._sign_in()
            except (aiohttp.ClientError, OSError) as error:
                if time.monotonic() > deadline:
                    raise self._unreachable(error) from None
            else:
                self._has_answered = True
                return result
            await asyncio.sleep(pause * _random.uniform(0.5, 1))
            pause = min(2 * pause, 4)

    def _unreachable(self, error: Exception) -> SandboxError:
        server = f"the API server of {self.credentials}, {self._clients[-1].configuration.host}"
        advice = "" if self._has_answered else ". Check runtime.context, and that kubectl reaches it from here."
        return SandboxError(f"{server}, does not answer ({describe(error)}){advice}", fatal=not self._has_answered)

    async def _sign_in(self) -> None:
        """All requests learn at once that a token has expired, and one new token serves them all."""
        from kubernetes_asyncio.client import ApiClient

        async with self._signing_in:
            if self._clients and time.monotonic() - self._signed_in_at < 1:
                return
            try:
                self._clients.append(ApiClient(await self.credentials.load()))
            except (SandboxError, OSError) as error:  # the latter is for a certificate that cannot be used
                raise SandboxError(f"Kubernetes cannot sign in: {error}", fatal=not self._has_answered) from None
            self._signed_in_at = time.monotonic()

    async def _route(self, path: str, headers: Mapping[str, str]) -> tuple[aiohttp.ClientSession, str, dict[str, Any]]:
        """The session, the address, and the options that the credentials call for."""
        if not self._clients:
            await self._sign_in()
        client = self._clients[-1]
        settings, headers = client.configuration, {"User-Agent": "rollcage", **headers}
        if token := await settings.get_api_key_with_prefix("BearerToken"):
            headers["Authorization"] = token.strip()
        options = {"headers": headers, "proxy": settings.proxy, "server_hostname": settings.tls_server_name}
        return client.rest_client.pool_manager, f"{settings.host}{path}", options

    async def _send(
        self, method: str, path: str, query: Json, headers: Mapping[str, str], body: Json | None, silence: float
    ) -> aiohttp.ClientResponse:
        import aiohttp

        session, url, options = await self._route(path, headers)
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence)
        data = None if body is None else json.dumps(body)
        response = await session.request(method, url, params=query, data=data, timeout=timeout, **options)
        if response.ok:
            return response
        async with response:
            text = await response.text(errors="replace")
        try:
            text = json.loads(text)["message"]
        except (KeyError, TypeError, ValueError):  # a proxy's own page
            text = f"HTTP {response.status} {text[:200]}"
        raise Refusal(response.status, text)
