"""A model server that says what a script tells it to, in every dialect, streamed or not."""

import asyncio
import inspect
import itertools
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from aiohttp import web

from rollcage.contracts import Dialect, RequestHead
from rollcage.errors import describe
from rollcage.gateway.routes import add_posts, head_of, working_dialects
from rollcage.records import Json, Message, Reply, Request, ToolCall, Usage, dumps, loads

_call_ids = itertools.count(1)


@dataclass(frozen=True)
class Fault:
    """An error, in the dialect's own form. `in_band` sends it after HTTP 200, in the middle of a stream."""

    status: int
    message: str = "scripted fault"
    retry_after: float | None = None
    in_band: bool = False


@dataclass(frozen=True)
class Cut:
    """A step that sends half of a reply. The response then ends cleanly, or with `abort` the connection drops."""

    reply: str | Message | Reply
    abort: bool = False


@dataclass(frozen=True)
class Raw:
    """A step that sends exactly these bytes as the response."""

    body: bytes
    content_type: str = "application/json"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


Step = str | Message | Reply | Fault | Cut | Raw


@dataclass
class Call:
    """A request, as the server received it."""

    dialect: str
    headers: Mapping[str, str]
    body: Json
    request: Request
    dropped: bool = False
    """Whether the client hung up before the reply."""
    model: str | None = None
    """As the URL or the body names it."""
    streamed: bool = False
    keys: Sequence[str] = ()
    """Whatever stood where the dialect takes a key."""

    @property
    def messages(self) -> Sequence[Message]:
        return self.request.messages

    @property
    def prompt(self) -> str:
        """The user's latest words."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def turn(self) -> int:
        """How many times the model has already spoken in this conversation."""
        return sum(message.role == "assistant" for message in self.messages)


def calls(name: str, /, **arguments: Any) -> Message:
    """A reply that calls one tool."""
    call = ToolCall(id=f"call_{next(_call_ids)}", name=name, arguments=dumps(arguments).decode())
    return Message(role="assistant", content=[call])


class ScriptedModel:
    """A model server that follows a script. It serves on loopback, from its own thread, during a `with` block.

    The script is one step, or a list with a step for each turn of a conversation (the last repeats), or a
    function, sync or async, from a `Call` to a step. With `key`, a request that lacks it gets 401.
    """

    def __init__(
        self, script: Step | Sequence[Step] | Callable[[Call], Step | Awaitable[Step]], *, key: str | None = None
    ) -> None:
        self.script = script
        self.calls: list[Call] = []
        self.url = ""
        """The base URL, ending in `/v1`."""
        self._key = key

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted-model", daemon=True)
        self._thread.start()
        self._runner = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> web.AppRunner:
        app = web.Application(client_max_size=1 << 30)
        for name, dialect in working_dialects().items():
            add_posts(app, dialect.served_paths(), partial(self._handle, name, dialect))
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        return runner

    async def _handle(self, name: str, dialect: Dialect, http: web.Request) -> web.StreamResponse:
        try:
            call = _read_call(name, dialect, head_of(http), loads(await http.read()))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            return web.json_response(dialect.write_error(400, describe(error))[0], status=400)
        self.calls.append(call)
        try:
            step = await self._step(call)
        except asyncio.CancelledError:
            call.dropped = True
            raise
        except Exception as error:
            step = Fault(400, f"the script failed: {describe(error)}")
        raw = _render(step, call, dialect)
        response = web.StreamResponse(status=raw.status, headers={"Content-Type": raw.content_type, **raw.headers})
        await response.prepare(http)
        await response.write(raw.body)
        if isinstance(step, Cut) and step.abort and http.transport:
            http.transport.close()
        return response

    async def _step(self, call: Call) -> Step:
        keys = [*call.keys, *(value.removeprefix("Bearer ") for value in call.headers.values())]
        if self._key and self._key not in keys:
            return Fault(401, "wrong key")
        if callable(self.script):
            step = self.script(call)
            return await step if inspect.isawaitable(step) else step
        return self.script if isinstance(self.script, Step) else self.script[min(call.turn, len(self.script) - 1)]


def _read_call(name: str, dialect: Dialect, head: RequestHead, body: Json) -> Call:
    return Call(
        name,
        head.headers,
        body,
        dialect.read_request(body),
        model=head.model or body.get("model"),
        streamed=dialect.wants_stream(head, body),
        keys=dialect.read_keys(head),
    )


def _render(step: Step, call: Call, dialect: Dialect) -> Raw:
    match step:
        case Raw():
            return step
        case Fault(status, message, retry_after, in_band):
            error, ending = dialect.write_error(status, message)
            if in_band and call.streamed:
                half = _render(Cut("Half of an answer"), call, dialect).body
                return Raw(half + b"".join(event.encode() for event in ending), "text/event-stream")
            headers = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
            return Raw(dumps(error), status=200 if in_band else status, headers=headers)
    cut = isinstance(step, Cut)
    body = dialect.write_reply(_reply(step.reply if isinstance(step, Cut) else step, call), call.request)
    if not call.streamed:
        data = dumps(body)
        return Raw(data[: len(data) // 2] if cut else data)
    events = [event.encode() for event in dialect.write_events(body)]
    return Raw(b"".join(events[: len(events) // 2] if cut else events), "text/event-stream")


def _reply(step: str | Message | Reply, call: Call) -> Reply:
    """Unless the step says otherwise, each message of the prompt counts 10 tokens, and the reply 5."""
    if isinstance(step, str):
        step = Message(role="assistant", content=step)
    if isinstance(step, Message):
        step = Reply(step, "tool_calls" if step.tool_calls else "stop")
    usage = step.usage or Usage(input_tokens=10 * len(call.messages), output_tokens=5)
    return replace(step, usage=usage, model=step.model or call.model)
