"""The gateway over HTTP, for agents in a sandbox."""

import asyncio
import hashlib
import math
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from aiohttp import web

from rollcage.contracts import Dialect
from rollcage.errors import ProviderError, RollcageError, describe
from rollcage.gateway.gateway import Gateway
from rollcage.gateway.routes import add_posts, head_of, working_dialects
from rollcage.records import Json, Native, Reply, Request, dumps, loads

MAX_REQUEST_BYTES = 64 << 20
KEEP_ALIVE_SECONDS = 10.0

_REMEMBERED = 16  # replies of a rollout that a retry can still get
_STATUS_OF_FAULT = {"context": 400, "malformed": 400, "request": 400}
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


class _Refusal(Exception):
    """A request that is turned down. Its arguments are an HTTP status and a message."""


class _Session:
    """One rollout's calls, under one token."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.calls: set[asyncio.Task[Reply]] = set()
        self._recent: OrderedDict[bytes, asyncio.Task[Reply]] = OrderedDict()

    def call(self, request: Request, digest: bytes, *, retry: bool) -> asyncio.Task[Reply]:
        """A retry of a turn that is already on the trace gets that turn. Anything else is a new sample."""
        earlier = self._recent.pop(digest, None)
        if retry and earlier and earlier.done() and not earlier.cancelled() and not earlier.exception():
            call = earlier
        else:
            self.calls.add(call := asyncio.create_task(self.gateway.turn(request)))
            call.add_done_callback(self._finished)
        self._recent[digest] = call
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return call

    def _finished(self, call: asyncio.Task[Reply]) -> None:
        self.calls.discard(call)
        if not call.cancelled() and call.exception():
            self.gateway.dismiss_if_over()


class GatewayServer:
    """An HTTP server for all of an agent's rollouts, in every dialect. A request's token picks the rollout."""

    def __init__(self, model: str) -> None:
        self.port = 0
        self._model = model
        self._sessions: dict[str, _Session] = {}
        self._dialects = working_dialects()
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_get("/v1/models", self._models)
        for name, dialect in self._dialects.items():
            add_posts(app, dialect.served_paths(), partial(self._turn, name, dialect))
            add_posts(app, dialect.counting_paths(), partial(self._count, dialect))
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.port = self._runner.addresses[0][1]

    async def close(self) -> None:
        await self._runner.cleanup()

    @asynccontextmanager
    async def admitting(self, gateway: Gateway) -> AsyncIterator[str]:
        """A token for the length of the block. No call of its outlasts that, so the trace is final afterwards."""
        token = f"rollcage-{secrets.token_hex(20)}"
        self._sessions[token] = _Session(gateway)
        try:
            yield token
        finally:
            if calls := list(self._sessions.pop(token).calls):
                for call in calls:
                    call.cancel()
                await asyncio.wait(calls)

    def client_variables(self, url: str, token: str) -> dict[str, str]:
        """The environment variables that lead the clients of every dialect to this server."""
        variables: dict[str, str] = {}
        for dialect in self._dialects.values():
            variables |= dialect.client_variables(url, token)
        return variables

    def _session(self, dialect: Dialect, http: web.Request) -> _Session:
        for token in dialect.read_keys(head_of(http)):
            if token in self._sessions:
                return self._sessions[token]
        raise _Refusal(401, "This token is wrong, or its rollout has ended.")

    async def _read(self, dialect: Dialect, http: web.Request) -> tuple[Json, Request, bool]:
        """The body, the request that it makes, and whether the reply is to be streamed."""
        self._session(dialect, http)  # before any of a stranger's body is read
        try:
            body = loads(await http.read())
            request = dialect.read_request(body)
            streamed = dialect.wants_stream(head_of(http), body)
        except web.HTTPRequestEntityTooLarge:
            raise _Refusal(413, f"The request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB.") from None
        except _MALFORMED as error:
            raise _Refusal(400, f"The request is malformed: {describe(error):.500}") from None
        if not request.messages:
            raise _Refusal(400, "The request has no messages.")
        return body, request, streamed

    async def _models(self, http: web.Request) -> web.Response:
        try:
            self._session(self._dialects["chat"], http)
        except _Refusal as refusal:
            return _json({"error": {"type": "authentication_error", "message": refusal.args[1]}}, 401)
        return _json({"object": "list", "has_more": False, "data": [{"id": self._model, "object": "model"}]})

    async def _count(self, dialect: Dialect, http: web.Request) -> web.Response:
        try:
            _, request, _ = await self._read(dialect, http)
        except _Refusal as refusal:
            return _json(dialect.write_error(*refusal.args)[0], refusal.args[0])
        characters = sum(message.characters for message in request.messages) + len(dumps(request.tools))
        estimate = characters // 4 + 1  # asking the provider would be a call off the record
        return _json(dialect.write_count(estimate))

    async def _turn(self, name: str, dialect: Dialect, http: web.Request) -> web.StreamResponse:
        try:
            body, request, streamed = await self._read(dialect, http)
            headers = {header: http.headers[header] for header in dialect.relayed_headers if header in http.headers}
            request = replace(request, native=Native(name, body, headers))
            retry = http.headers.get("x-stainless-retry-count", "0") != "0"
            digest = hashlib.sha256(await http.read()).digest()
            call = self._session(dialect, http).call(request, digest, retry=retry)
        except _Refusal as refusal:
            return _json(dialect.write_error(*refusal.args)[0], refusal.args[0])
        try:
            return await _answer(call, request, dialect, http, streamed=streamed)
        finally:
            call.cancel()  # if the agent has hung up, the model is not left running


async def _answer(
    call: asyncio.Task[Reply], request: Request, dialect: Dialect, http: web.Request, *, streamed: bool
) -> web.StreamResponse:
    """HTTP 200 is put off for as long as it can be, so that a failure can still be told by its status."""
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    while not (await asyncio.wait([call], timeout=KEEP_ALIVE_SECONDS if streamed else None))[0]:
        await stream.prepare(http)
        await stream.write(dialect.keep_alive)
    if call.cancelled() or call.exception():
        status, message, headers = _explain(None if call.cancelled() else call.exception())
        error, events = dialect.write_error(status, message)
        if not stream.prepared:
            return _json(error, status, headers)
    else:
        reply = call.result()
        untouched = reply.native and request.native and reply.native.dialect == request.native.dialect
        body = reply.native.body if reply.native and untouched else dialect.write_reply(reply, request)
        if not streamed:
            return _json(body)
        events = list(dialect.write_events(body))
    await stream.prepare(http)
    await stream.write_eof(b"".join(event.encode() for event in events))
    return stream


def _explain(error: BaseException | None) -> tuple[int, str, dict[str, str]]:
    if not isinstance(error, ProviderError):
        known = error is None or isinstance(error, RollcageError)
        return 400 if known else 500, f"The rollout is over: {describe(error) if error else 'it was cancelled'}", {}
    headers = {} if error.retry_after is None else {"Retry-After": str(math.ceil(error.retry_after))}
    if error.request_id:
        headers |= dict.fromkeys(("request-id", "x-request-id"), error.request_id)
    status = error.status if error.status and error.status >= 400 else _STATUS_OF_FAULT.get(error.fault, 502)
    return status, str(error), headers


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=dumps(body), status=status, headers=headers, content_type="application/json")
