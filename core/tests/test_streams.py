"""The SSE parser, and recorded streams against what the official SDKs make of them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollcage as rc
from rollcage.builtins.providers.sse import Parser
from rollcage.contracts import Event
from rollcage.testing import Raw, ScriptedModel

CHAT = ["length", "logprobs", "parallel-tool-calls", "refusal", "text", "three-choices", "tool-call"]
ANTHROPIC = ["basic", "incomplete-partial-json", "refusal", "tool-use"]

text = st.text(st.characters(codec="utf-8", exclude_characters="\r"), max_size=30)
events = st.lists(st.builds(Event, st.sampled_from(["", "ping", "a.b"]), text), max_size=6)


def parse(*chunks):
    parser = Parser()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.end()


def split(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


@given(events, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 999)), st.booleans())
def test_events_survive_any_split_and_any_line_end(sent, newline, cuts, unterminated):
    data = b"\xef\xbb\xbf" + b": comment\n\n".join(event.encode() for event in sent)
    data = (data[:-2] if unterminated and sent else data).replace(b"\n", newline)
    assert parse(*split(data, cuts)) == sent
    assert parse(*(bytes([byte]) for byte in data)) == sent


@given(
    st.lists(st.sampled_from([b"data:", b"event:", b" ", b"\r", b"\n", b"\xff", b"\xc3", b"x"])),
    st.lists(st.integers()),
)
def test_any_bytes_parse_the_same_however_they_are_split(pieces, cuts):
    data = b"".join(pieces)
    assert parse(*split(data, cuts)) == parse(data)


def assemble(dialect, data):
    assembler = rc.find("dialect", dialect)().assembler()
    for event in parse(data):
        if event.data != "[DONE]":
            assembler.add(json.loads(event.data))
    return assembler.body()


def pruned(value, ignore=()):
    if isinstance(value, dict):
        return {key: pruned(item, ignore) for key, item in value.items() if item is not None and key not in ignore}
    return [pruned(item, ignore) for item in value] if isinstance(value, list) else value


class Anything(rc.Task):
    @rc.reward
    def one(self):
        return 1


def first_reply(evaluate, dialect, data):
    run = evaluate([Anything(prompt="?")], Raw(data, "text/event-stream"), {"limits.turns": 1}, dialect=dialect)
    trace = run.episodes[0].traces[0]
    return trace.message(trace.turns[0].node), trace.turns[0]


@pytest.mark.confined
@pytest.mark.parametrize("name", CHAT)
def test_recorded_chat_stream_is_what_the_sdk_assembles(public_data, evaluate, name):
    import openai

    data = (public_data / "streams/chat" / f"{name}.sse").read_bytes()
    with (
        ScriptedModel(Raw(data, "text/event-stream")) as model,
        openai.OpenAI(base_url=model.url, api_key="dummy") as client,
        client.chat.completions.stream(model="m", messages=[]) as stream,
    ):
        stream.until_done()
        theirs = stream.current_completion_snapshot
    ignore = ("index", "parsed", "parsed_arguments")
    assert pruned(assemble("chat", data), ignore) == pruned(theirs.model_dump(warnings=False), ignore)

    message, turn = first_reply(evaluate, "chat", data)
    expected = theirs.choices[0].message
    assert message.text == (expected.content or expected.refusal or "")
    assert [(c.id, c.name, c.arguments) for c in message.tool_calls] == [
        (c.id, c.function.name, c.function.arguments) for c in expected.tool_calls or ()
    ]
    assert turn.finish == ("refusal" if expected.refusal else theirs.choices[0].finish_reason)
    assert turn.usage.tokens == theirs.usage.total_tokens


@pytest.mark.confined
@pytest.mark.parametrize("name", ANTHROPIC)
def test_recorded_anthropic_stream_is_what_the_sdk_assembles(public_data, evaluate, name):
    import anthropic

    data = (public_data / "streams/anthropic" / f"{name}.sse").read_bytes()
    with (
        ScriptedModel(Raw(data + b"\n\n", "text/event-stream")) as model,
        anthropic.Anthropic(base_url=model.url.removesuffix("/v1"), api_key="dummy") as client,
        client.messages.stream(model="m", messages=[], max_tokens=1) as stream,
    ):
        theirs = stream.get_final_message()
    assert pruned(assemble("anthropic", data), ["partial_json"]) == pruned(theirs.model_dump(warnings=False))

    message, turn = first_reply(evaluate, "anthropic", data)
    assert message.text == "".join(block.text for block in theirs.content if block.type == "text")
    assert [call.name for call in message.tool_calls] == [b.name for b in theirs.content if b.type == "tool_use"]
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (
        theirs.usage.input_tokens,
        theirs.usage.output_tokens,
    )
    if name == "incomplete-partial-json":
        assert message.tool_calls[0].arguments.endswith('"Filing taxes')
