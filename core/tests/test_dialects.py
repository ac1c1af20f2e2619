"""The three dialects, on the wire."""

import json

import pytest

import rollcage as rc
from rollcage.records import Message, Reasoning, Reply, Text, ToolCall, Usage
from rollcage.testing import Raw, ScriptedModel, calls

DIALECTS = ["chat", "responses", "anthropic"]
PICTURE = rc.Image.of(b"\x89PNG not really")
USAGE = Usage(input_tokens=100, output_tokens=20, cache_read_tokens=60, reasoning_tokens=7)
BUSY = Message(
    role="assistant",
    content=[
        Reasoning(text="Two things to look up, so two calls."),
        Text(text="One moment, 世界."),
        ToolCall(id="a", name="look", arguments='{"at":"a long enough argument to be split"}'),
        ToolCall(id="b", name="look", arguments='{"at":"b"}'),
    ],
)


class Look(rc.Task):
    @rc.tool
    def look(self, at: str = "") -> list:
        """Look at something."""
        return [f"saw {at}", PICTURE]

    @rc.reward
    def done(self, trace):
        return trace.last_reply == "done"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_tools_images_reasoning_and_usage(evaluate, dialect, stream):
    task = Look(system_prompt="Be brief.", prompt=[Message(role="user", content=["What is this?", PICTURE])])
    settings = {
        "model.stream": stream,
        "sampling.temperature": 0.5,
        "sampling.max_tokens": 99,
        "sampling.extra.top_k": 3,
    }
    run = evaluate([task], [Reply(BUSY, "tool_calls", USAGE), "done"], settings, dialect=dialect)
    trace, sent = run.episodes[0].traces[0], run.calls[1]

    assert run.summary.mean_reward == 1
    assert trace.turns[0].usage == USAGE
    assert bool(sent.body.get("stream")) == stream
    assert (sent.request.sampling.temperature, sent.request.sampling.max_tokens, sent.body["top_k"]) == (0.5, 99, 3)
    assert sent.request.tools[0].parameters["properties"] == {"at": {"type": "string", "default": ""}}
    system, user, assistant, *rest = sent.messages
    assert (system.text, user.text, user.content[1].url) == ("Be brief.", "What is this?", PICTURE.url)
    assert (assistant.reasoning, assistant.text) == (BUSY.reasoning, BUSY.text)
    assert [(call.id, call.arguments) for call in assistant.tool_calls] == [
        (c.id, c.arguments) for c in BUSY.tool_calls
    ]
    assert [m.tool_call_id for m in rest if m.role == "tool"] == ["a", "b"]
    assert [part.url for m in rest for part in m.content if part.type == "image"] == [PICTURE.url] * 2


def strictly(annotation, body):
    """Check a request against the SDK's own types, whose lists are validated only when they are read."""
    import pydantic

    adapter = pydantic.TypeAdapter(annotation)
    return adapter.dump_python(adapter.validate_python(body), mode="json", warnings=False)


@pytest.mark.confined
@pytest.mark.parametrize("dialect", DIALECTS)
def test_requests_fit_the_sdks_types(evaluate, dialect):
    from anthropic.types import message_create_params
    from openai.types.chat import completion_create_params
    from openai.types.responses import response_create_params

    annotation, history = {
        "chat": (completion_create_params.CompletionCreateParamsNonStreaming, "messages"),
        "responses": (response_create_params.ResponseCreateParamsNonStreaming, "input"),
        "anthropic": (message_create_params.MessageCreateParamsNonStreaming, "messages"),
    }[dialect]
    task = Look(system_prompt="Be brief.", prompt=[Message(role="user", content=["What is this?", PICTURE])])
    body = evaluate([task], [BUSY, "done"], {"sampling.reasoning_effort": "low"}, dialect=dialect).calls[1].body
    checked = strictly(annotation, body)
    assert checked.keys() == body.keys()
    assert len(checked[history]) == len(body[history])


@pytest.mark.confined
@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_can_read_the_scripted_model(stream):
    import anthropic
    import openai

    asked = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    with (
        ScriptedModel(Reply(BUSY, "tool_calls", USAGE), key="dummy") as model,
        openai.OpenAI(base_url=model.url, api_key="dummy") as first,
        anthropic.Anthropic(base_url=model.url.removesuffix("/v1"), api_key="dummy") as second,
    ):
        if stream:
            with first.chat.completions.stream(**asked) as events:
                chat = events.get_final_completion()
            with first.responses.stream(model="m", input="hi") as events:
                response = events.get_final_response()
            with second.messages.stream(**asked, max_tokens=9) as events:
                message = events.get_final_message()
        else:
            chat = first.chat.completions.create(**asked)
            response = first.responses.create(model="m", input="hi")
            message = second.messages.create(**asked, max_tokens=9)
    arguments = [call.arguments for call in BUSY.tool_calls]
    assert chat.choices[0].message.content == response.output_text == message.content[1].text == BUSY.text
    assert [call.function.arguments for call in chat.choices[0].message.tool_calls] == arguments
    assert [item.arguments for item in response.output[2:]] == arguments
    assert [block.input for block in message.content[2:]] == list(map(json.loads, arguments))
    assert (chat.usage.prompt_tokens, response.usage.input_tokens, message.usage.input_tokens) == (100, 100, 40)


def body(message, **choice):
    return Raw(json.dumps({"choices": [{"message": message, **choice}]}).encode())


def deltas(*updates, finish="stop"):
    chunks = [{"choices": [{"delta": update}]} for update in updates] + [{"choices": [{"finish_reason": finish}]}]
    return Raw("".join(f"data:{json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode(), "text/plain")


def call(arguments, **fields):
    return {"tool_calls": [{"function": {"name": "look", "arguments": arguments}, **fields}]}


@pytest.mark.parametrize(
    ("reply", "seen"),
    [
        (body(call({"at": "x"}), finish_reason="stop"), ["x"]),
        (body({"content": None, "tool_calls": None, "function_call": {"name": "look", "arguments": ""}}), [""]),
        (deltas(call('{"at":"x"}', id="1", index=0), call('{"at":"y"}', id="2", index=0)), ["x", "y"]),
        (deltas(call('{"at":"x"}'), call('{"at":"y"}')), ["x", "y"]),
        (deltas(call('{"at":', id="1", type="function"), call('"x"}', id="1", type="function")), ["x"]),
        (
            deltas(call('{"at":', index=1), call('{"at":', index=2), call('"x"}', index=1), call('"y"}', index=2)),
            ["x", "y"],
        ),
    ],
)
def test_tool_calls_as_compatible_servers_send_them(evaluate, reply, seen):
    run = evaluate([Look(prompt="?")], [reply, "done"])
    results = [message for message in run.calls[1].messages if message.role == "tool"]
    assert [result.text for result in results] == [f"saw {at}" for at in seen]
    assert len({result.tool_call_id for result in results}) == len(seen)


@pytest.mark.parametrize(
    "reply",
    [
        body({"content": [{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "done"}]}),
        body({"content": "done", "reasoning": "hm", "tool_calls": []}, finish_reason="eos"),
        deltas(
            {"role": "assistant", "reasoning_content": "hm"}, {"role": "assistant", "content": "do"}, {"content": "ne"}
        ),
        deltas({"content": [{"type": "thinking", "thinking": "hm"}]}, {"content": "do"}, {"content": "ne"}),
    ],
)
def test_reasoning_is_not_the_answer(evaluate, reply):
    trace = evaluate([Look(prompt="?")], reply).episodes[0].traces[0]
    assert (trace.last_reply, trace.messages[-1].reasoning) == ("done", "hm")
    assert trace.usage.tokens > 0
    assert "estimated" in trace.notes[0]


def test_unknown_fields_are_recorded_and_sent_back(evaluate):
    signature = {"google": {"thought_signature": "abc"}}
    details = [{"index": 0, "type": "reasoning.text", "text": text} for text in ("a", "b")]
    reply = deltas(*({"reasoning_details": [part]} for part in details), call("{}", id="1", extra_content=signature))
    run = evaluate([Look(prompt="?")], [reply, body({"content": "done"}, token_ids=[1, 2])])
    echoed = run.calls[1].body["messages"][1]
    assert echoed["reasoning_details"] == [{"index": 0, "type": "reasoning.text", "text": "ab"}]
    assert echoed["tool_calls"][0]["extra_content"] == signature
    assert run.episodes[0].traces[0].turns[1].extra == {"chat": {"token_ids": [1, 2]}}


@pytest.mark.parametrize("stream", [False, True])
def test_signed_and_encrypted_reasoning_goes_back_whole(evaluate, stream):
    thought = Reasoning(
        extra={"anthropic": {"signature": "sig"}, "responses": {"id": "rs_1", "encrypted_content": "x"}}
    )
    script = [Message(role="assistant", content=[thought, *calls("look").content]), "done"]
    settings = {"model.stream": stream}
    sent = evaluate([Look(prompt="?")], script, settings, dialect="anthropic").calls[1].body
    assert sent["messages"][1]["content"][0] == {"type": "thinking", "thinking": "", "signature": "sig"}
    sent = evaluate([Look(prompt="?")], script, settings, dialect="responses").calls[1].body
    assert sent["input"][1] == {"type": "reasoning", "id": "rs_1", "encrypted_content": "x", "summary": []}


def test_a_setting_that_the_dialect_lacks_is_noted(evaluate):
    run = evaluate([Look(prompt="?")], "done", {"sampling.seed": 1}, dialect="anthropic")
    assert "seed" not in run.calls[0].body
    assert "no seed" in run.episodes[0].traces[0].notes[0]


def test_broken_unicode_in_a_reply_is_replaced(evaluate):
    reply = Raw(b'{"choices": [{"message": {"content": "a\\ud83d b\xff"}}]}')
    assert evaluate([Look(prompt="?")], reply).episodes[0].traces[0].last_reply == "a\ufffd b\ufffd"
