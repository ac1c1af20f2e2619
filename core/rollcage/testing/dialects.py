"""What every dialect must do. It needs pytest.

class TestAcme(DialectConformance):
    dialect = AcmeDialect()
"""

import asyncio
from typing import ClassVar

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from rollcage.contracts import Dialect, Event, RequestHead
from rollcage.gateway.routes import add_posts, head_of
from rollcage.records import (
    Finish,
    Image,
    Json,
    Message,
    Native,
    Reasoning,
    Reply,
    Request,
    Sampling,
    ToolCall,
    ToolSpec,
    Usage,
    dumps,
    loads,
)

__all__ = ["DialectConformance"]

_WORDS = 'Odd "text": é 世界 \U0001f642\r\n\ndata: not an event\n' * 3
_TOOL = ToolSpec(name="look", description="Look.", parameters={"type": "object", "properties": {"at": {}}})
_CALLS = [ToolCall(id=f"call_{at}", name="look", arguments=dumps({"at": at * 40}).decode()) for at in "ab"]


def _gist(message: Message) -> object:
    calls = [(call.id, call.name, loads(call.arguments)) for call in message.tool_calls]
    images = [part.url for part in message.content if part.type == "image"]
    return message.role, message.text, message.tool_call_id, calls, images


class DialectConformance:
    """The tests that every dialect must pass.

    A subclass supplies `dialect`. Each is tested against itself, so also try it with its makers' own client.
    """

    dialect: ClassVar[Dialect]

    def _require(self, capability: str) -> None:
        if capability not in self.dialect.capabilities:
            pytest.skip(f"{type(self.dialect).__name__} does not declare {capability}")

    def _check_served(self, holds: object, problem: str, *methods: str) -> None:
        """A dialect that overrides none of these methods may be meant for providers alone, so it is only skipped."""
        if not holds and all(getattr(type(self.dialect), name) is getattr(Dialect, name) for name in methods):
            pytest.skip(f"agents cannot speak this dialect: {problem}. Override {' or '.join(methods)}.")
        assert holds, problem

    def _sent(self, request: Request) -> Request:
        return self.dialect.read_request(loads(dumps(self.dialect.write_request(request, "model", False))))

    def _assembled(self, events: list[Event]) -> Json | None:
        assembler = self.dialect.assembler()
        for event in events:
            if event.data.startswith("{"):
                assembler.add(loads(event.data))
        return assembler.body()

    def _received(self, reply: Reply, streamed: bool) -> Reply:
        body: Json | None = self.dialect.write_reply(reply, Request([], [_TOOL]))
        if streamed and body:
            self._require("streaming")
            body = self._assembled(list(self.dialect.write_events(body)))
        return self.dialect.read_reply(loads(dumps(body)))

    def _served(self, url: str, headers: dict[str, str]) -> RequestHead:
        """The head of this request, as a server of the dialect gets it."""

        async def serve() -> None:
            async with TestClient(TestServer(app)) as client:
                await client.post(URL(url).relative(), headers=headers)

        async def note(http: web.Request) -> web.Response:
            heads.append(head_of(http))
            return web.Response()

        heads: list[RequestHead] = []
        app = web.Application()
        add_posts(app, self.dialect.served_paths(), note)
        asyncio.run(serve())
        self._check_served(heads, f"{url} is none of its served paths", "request_url", "served_paths")
        return heads[0]

    @pytest.mark.parametrize("stream", [False, True])
    @pytest.mark.parametrize("model", ["model", "maker/model-1.5:7b"])
    def test_the_model_and_the_choice_of_streaming_arrive(self, model: str, stream: bool) -> None:
        if stream:
            self._require("streaming")
        head = self._served(self.dialect.request_url("http://host/v1", model, stream), {})
        body = self.dialect.write_request(Request([Message(role="user", content="?")]), model, stream)
        named = head.model == model or model.encode() in dumps(body)
        self._check_served(named, "the model's name does not arrive", "request_url")
        understood = self.dialect.wants_stream(head, body) == stream
        self._check_served(understood, "the choice of streaming does not arrive", "request_url", "wants_stream")

    def test_a_key_arrives(self) -> None:
        url = self.dialect.request_url("http://host/v1", "model", False)
        head = self._served(url, self.dialect.headers("the-key"))
        self._check_served("the-key" in self.dialect.read_keys(head), "the key does not arrive", "read_keys")

    def test_a_conversation_and_its_sampling_arrive(self) -> None:
        roles = ("system", "user", "assistant", "user")
        messages = [Message(role=role, content=f"{role} {_WORDS}") for role in roles]  # type: ignore[arg-type]
        sampling = Sampling(temperature=0, top_p=0.5, max_tokens=7)
        arrived = self._sent(Request(messages, sampling=sampling))
        assert list(map(_gist, arrived.messages)) == list(map(_gist, messages))
        assert arrived.sampling.model_dump() == sampling.model_dump()

    def test_a_setting_arrives_or_is_noted(self) -> None:
        settings: Json = {"seed": 3, "stop": ["END"], "reasoning_effort": "low"}
        request = Request([Message(role="user", content="?")], sampling=Sampling(**settings))
        arrived = self._sent(request).sampling
        for name, value in settings.items():
            assert getattr(arrived, name) == value or any(name in note for note in request.notes)

    @pytest.mark.parametrize("choice", [None, "auto", "none", "required", "tool:look"])
    def test_tools_parallel_calls_and_their_results_arrive(self, choice: str | None) -> None:
        self._require("tools")
        results = [Message(role="tool", tool_call_id=call.id, content=f"{call.id} {_WORDS}") for call in _CALLS]
        messages = [Message(role="user", content="?"), Message(role="assistant", content=["Both.", *_CALLS]), *results]
        arrived = self._sent(Request(messages, [_TOOL], tool_choice=choice))
        assert list(map(_gist, arrived.messages)) == list(map(_gist, messages))
        assert [tool.model_copy(update={"extra": None}) for tool in arrived.tools] == [_TOOL]
        assert arrived.tool_choice == choice

    def test_images_arrive(self) -> None:
        self._require("images")
        message = Message(role="user", content=["?", Image.of(b"GIF89a"), Image(url="https://example.com/a.png")])
        assert _gist(self._sent(Request([message])).messages[0]) == _gist(message)

    def test_an_agents_own_request_passes_with_only_the_runs_settings_changed(self) -> None:
        body = self.dialect.write_request(Request([Message(role="user", content="?")]), "theirs", False)
        body["unheard_of"] = {"kept": True}
        request = self.dialect.read_request(body)
        request.native, request.sampling = Native("any", body), Sampling(temperature=0.25)
        assert any("unheard_of" in note for note in request.notes)
        passed = self.dialect.write_request(request, "ours", False)
        assert (passed["unheard_of"], b"theirs" in dumps(passed)) == ({"kept": True}, False)
        assert self.dialect.read_request(passed).sampling.temperature == 0.25

    @pytest.mark.parametrize("streamed", [False, True])
    @pytest.mark.parametrize("finish", ["stop", "length", "refusal", "tool_calls"])
    def test_a_reply_its_ending_and_its_usage_come_back(self, finish: Finish, streamed: bool) -> None:
        if finish == "tool_calls":
            self._require("tools")
        thoughts = [Reasoning(text=_WORDS)] if "reasoning" in self.dialect.capabilities else []
        message = Message(role="assistant", content=[*thoughts, _WORDS, *(_CALLS if finish == "tool_calls" else [])])
        back = self._received(Reply(message, finish, Usage(input_tokens=90, output_tokens=8), "model"), streamed)
        assert (_gist(back.message), back.message.reasoning) == (_gist(message), message.reasoning)
        assert (back.finish, back.usage, back.model) == (finish, Usage(input_tokens=90, output_tokens=8), "model")

    def test_half_a_stream_is_no_reply(self) -> None:
        self._require("streaming")
        body = self.dialect.write_reply(Reply(Message(role="assistant", content=_WORDS)), Request([]))
        events = list(self.dialect.write_events(body))
        for end in range(len(events)):
            part = self._assembled(events[:end])
            assert part is None or self.dialect.read_reply(part).message.text == _WORDS

    @pytest.mark.parametrize("status", [400, 401, 429, 500])
    def test_an_error_keeps_its_words(self, status: int) -> None:
        body, events = self.dialect.write_error(status, "these very words")
        assert b"these very words" in dumps(body)
        assert b"these very words" in events[-1].encode()

    @pytest.mark.parametrize("body", [{}, [], None, {"messages": 1, "input": 1}, {"messages": [1], "input": [1]}])
    def test_nonsense_is_refused(self, body: Json) -> None:
        for read in (self.dialect.read_request, self.dialect.read_reply):
            with pytest.raises((LookupError, TypeError, ValueError, AttributeError)):
                read(body)
