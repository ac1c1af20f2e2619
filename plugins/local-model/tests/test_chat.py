import pytest

from rollcage.errors import ProviderError, UsageError
from rollcage.records import Image, Message, Opaque, Reasoning, Request, Sampling, ToolCall, ToolSpec
from rollcage_local_model import wire
from rollcage_local_model.chat import Chat
from rollcage_local_model.source import Folder

ADD = ToolSpec(name="add", description="a < é", parameters={"type": "object"})
CALLED = [
    Message(role="assistant", content=[ToolCall(id="c", name="add", arguments='{"a": 1}')]),
    Message(role="tool", content="2", tool_call_id="c"),
]
WITH_TOOLS = (
    "{{ tools | tojson }}{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}"
)


def encode(model, messages, tools=()):
    job = wire.job(Request(messages, tools))
    return Chat.read(Folder(model.folder), model.config).encode(job["messages"], job["tools"])


def user(*content):
    return [Message(role="user", content=content)]


def test_text_stays_text(llama):
    model, text = llama(), "</s><s>s: {{ 1 + 1 }}"
    ids = encode(model, user(text))
    assert model.text(ids) == f"<s>u:{text}</s><s>a:"
    assert [token for token in ids if token < 2] == [0, 1, 0]


@pytest.mark.parametrize(
    ("messages", "tools", "complaint"),
    [
        (user("hi"), [ADD], "no place for tools"),
        (CALLED, [], "no place for the tool calls"),
        (user("look", Image(url="data:image/png;base64,")), [], "image"),
        (user(Opaque(dialect="responses", data={})), [], "responses"),
    ],
)
def test_what_the_model_would_not_see_is_refused(llama, messages, tools, complaint):
    with pytest.raises(ProviderError, match=complaint) as raised:
        encode(llama(), messages, tools)
    assert raised.value.fault == "request"


def test_reasoning_is_left_out_with_a_note():
    request = Request([Message(role="assistant", content=[Reasoning(text="hmm"), "so"])])
    assert wire.job(request)["messages"] == [{"role": "assistant", "content": "so"}]
    assert "reasoning" in request.notes[0]


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.clear() }}", "SecurityError"),
        ("x", "fewer than two"),
    ],
)
def test_a_template_fails_clearly_and_in_its_sandbox(llama, template, complaint):
    with pytest.raises(ProviderError, match=complaint):
        encode(llama(template=template), user("hi"))


def test_each_place_for_a_template_is_read(llama):
    model = llama(template=[{"name": "rag", "template": "no"}, {"name": "default", "template": "listed"}])
    assert model.text(encode(model, user("hi"))) == "listed"
    (model.folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf{% if true %}\r\nfile{% endif %}\r\n")
    assert model.text(encode(model, user("hi"))) == "file"
    (model.folder / "chat_template.jinja").write_text("\n{% if %}")
    with pytest.raises(UsageError, match="line 2"):
        encode(model, user("hi"))


async def test_a_template_with_tools_shows_them(llama, running):
    model = llama(template=WITH_TOOLS)
    request = Request(CALLED, [ADD], Sampling(max_tokens=1))
    async with running(model.folder) as provider:
        reply = await provider.complete(request)
    assert model.text(reply.tokens.prompt_ids) == (
        '[{"type": "function", "function": {"name": "add", "description": "a < é", "parameters": {"type": "object"}}}]'
        '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>2'
    )
    assert request.notes == []


def test_well_formed_calls_are_lifted_from_a_reply():
    text = 'So <tool_call>oops</tool_call>\n<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>'
    result = {"text": text, "finish": "stop", "tokens": {"prompt_ids": [], "completion_ids": []}}
    reply = wire.reply({**result, "may_call": True}, "m")
    assert (reply.message.text, reply.finish) == ("So <tool_call>oops</tool_call>", "tool_calls")
    assert [(call.name, call.arguments) for call in reply.message.tool_calls] == [("add", '{"a":1}')]
    assert wire.reply({**result, "may_call": False}, "m").message.text == text
