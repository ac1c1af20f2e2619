"""The official SDKs as clients of the gateway, on every pair of dialects."""

import asyncio
import json

import pytest

import rollcage as rc
from rollcage.gateway import server as gateway_server
from rollcage.records import Message, Reasoning, Reply, Text, ToolCall, Usage
from rollcage.testing import Fault, Raw

from .clients import PICTURE, SCHEMA, connected

pytestmark = [pytest.mark.confined, pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")]

DIALECTS = ["chat", "responses", "anthropic", "gemini"]
CALLS = [ToolCall(id=f"call_{at}", name="look", arguments=json.dumps({"at": at * 40})) for at in "ab"]
BUSY = Reply(
    Message(role="assistant", content=[Reasoning(text="Two things."), Text(text="One moment, 世界."), *CALLS]),
    "tool_calls",
    Usage(input_tokens=100, output_tokens=20, cache_read_tokens=60),
)
EXCEPTIONS = {
    400: ("BadRequestError", "invalid_request_error"),
    401: ("AuthenticationError", "authentication_error"),
    403: ("PermissionDeniedError", "permission_error"),
    404: ("NotFoundError", "not_found_error"),
    413: ("APIStatusError", "request_too_large"),
    422: ("UnprocessableEntityError", "invalid_request_error"),
    429: ("RateLimitError", "rate_limit_error"),
    503: ("APIStatusError", "api_error"),
    529: ("APIStatusError", "overloaded_error"),
}


def pairs(test):
    for name, values in {"stream": [False, True], "provider": DIALECTS, "client": DIALECTS}.items():
        test = pytest.mark.parametrize(name, values)(test)
    return test


@pairs
async def test_two_turns_with_tools_images_and_reasoning(gateway, client, provider, stream):
    async with (
        gateway([BUSY, "done"], provider, stream, sampling={"temperature": 0.25}) as door,
        connected(client, door) as agent,
    ):
        assert await agent.ask(stream) == (BUSY.message.text, [{"at": "a" * 40}, {"at": "b" * 40}], 20)
        assert await agent.ask(stream) == ("done", [], 5)
    sent = door.calls[1]
    system, user, assistant, *results = sent.messages
    assert (sent.model, sent.request.sampling.temperature) == ("real", 0.25)
    assert (system.text, user.text, user.content[1].url) == ("S", "U", PICTURE.url)
    assert (assistant.reasoning, assistant.text) == ("Two things.", BUSY.message.text)
    assert [(result.tool_call_id, result.text) for result in results] == [("call_a", "seen"), ("call_b", "seen")]
    assert sent.request.tools[0].parameters == SCHEMA
    assert (len(door.trace.turns), len(door.trace.branches()), door.trace.usage.cache_read_tokens) == (2, 1, 60)


@pairs
async def test_each_error_raises_its_exception(gateway, client, provider, stream):
    def refuse(call):
        body = rc.find("dialect", provider)().write_error(status, "the provider's words")[0]
        return Raw(json.dumps(body).encode(), status=status, headers={"request-id": "req_1", "Retry-After": "0"})

    async with gateway(refuse, provider, stream) as door, connected(client, door) as agent:
        for status, (exception, kind) in sorted(EXCEPTIONS.items(), key=lambda item: item[0] == 401):
            expected = agent.sdk.errors.APIError if client == "gemini" else getattr(agent.sdk, exception)
            with pytest.raises(expected, match="the provider's words") as caught:
                await agent.ask(stream)
            if client == "gemini":
                assert (caught.value.code, caught.value.response.headers["request-id"]) == (status, "req_1")
            else:
                assert (caught.value.status_code, caught.value.request_id) == (status, "req_1")
            assert client != "anthropic" or caught.value.body["error"]["type"] == kind
            door.rollout._upstream.health.failures.clear()  # or a model that never answers would be given up
    assert not door.trace.turns


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("client", DIALECTS)
async def test_a_slow_turn_is_kept_alive_and_then_fails_in_band(gateway, monkeypatch, client, provider):
    async def slowly(call):
        await asyncio.sleep(0.1)
        return steps.pop(0)

    monkeypatch.setattr(gateway_server, "KEEP_ALIVE_SECONDS", 0.01)
    steps = ["done", Fault(529, "the provider's words")]
    async with gateway(slowly, provider) as door, connected(client, door) as agent:
        assert (await agent.ask(stream=True))[0] == "done"
        expected = agent.sdk.errors.APIError if client == "gemini" else (agent.sdk.APIError, RuntimeError)
        with pytest.raises(expected, match="the provider's words") as caught:
            await agent.ask(stream=True)
    assert getattr(caught.value, "status_code", 200) in (200, 529)
    kind = {"anthropic": "overloaded_error", "gemini": "INTERNAL"}.get(client, "server_error")
    assert kind in str(getattr(caught.value, "body", caught.value))


@pytest.mark.parametrize("client", DIALECTS)
async def test_a_wrong_token_is_refused(gateway, client):
    async with gateway("done", "chat") as door, connected(client, door, api_key="wrong") as agent:
        expected = agent.sdk.errors.ClientError if client == "gemini" else agent.sdk.AuthenticationError
        with pytest.raises(expected, match="token is wrong"):
            await agent.ask(stream=False)
    assert not door.calls


@pytest.mark.parametrize("client", DIALECTS[:3])  # Google's SDK does not mark a retry
async def test_a_retry_after_a_lost_reply_gets_that_reply(gateway, monkeypatch, client):
    async def lost_once(call, request, dialect, connection, **options):
        response = await answer(call, request, dialect, connection, **options)
        if not lost:
            lost.append(connection.transport.abort())
        return response

    answer, lost, samples = gateway_server._answer, [], iter(["first", "second"])
    monkeypatch.setattr(gateway_server, "_answer", lost_once)
    async with gateway(lambda call: next(samples), "chat") as door, connected(client, door, max_retries=1) as agent:
        assert (await agent.ask(stream=False))[0] == "first"
    assert (len(lost), len(door.calls), len(door.trace.turns)) == (1, 1, 1)


async def test_models_are_listed_and_tokens_are_counted(gateway):
    async with gateway("done", "chat") as door, connected("chat", door) as one, connected("anthropic", door) as two:
        assert [model.id async for model in one.client.models.list()] == ["real"]
        counted = await two.client.messages.count_tokens(
            model="any", messages=[{"role": "user", "content": "a " * 200}]
        )
        assert 50 < counted.input_tokens < 400
        async with connected("gemini", door) as three:
            assert 50 < (await three.client.models.count_tokens(model="any", contents="a " * 200)).total_tokens < 400
    assert not door.calls
