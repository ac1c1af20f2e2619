"""OpenAI Chat Completions, as OpenAI and the many servers that imitate it really speak it."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from rollcage.builtins.dialects import chat_stream
from rollcage.builtins.dialects.fields import (
    as_text,
    count,
    keep,
    kept,
    merged,
    new_id,
    openai_error,
    read_tool_choice,
    relayed,
    sampling_fields,
    sampling_settings,
    uncarried,
)
from rollcage.contracts import Assembler, Dialect, Event
from rollcage.errors import ProviderError
from rollcage.records import (
    Finish,
    Image,
    Json,
    Message,
    Opaque,
    Part,
    Reasoning,
    Reply,
    Request,
    Sampling,
    Text,
    ToolCall,
    ToolSpec,
    Usage,
    dumps,
)

NAME = "chat"

_SAMPLING = {name: name for name in ("temperature", "top_p", "max_tokens", "stop", "seed", "reasoning_effort")}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_MESSAGE_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", "tool_call_id", *_REASONING_FIELDS}
_MESSAGE_FIELDS_AND_AUDIO = _MESSAGE_FIELDS | {"audio"}
_FINISHES: dict[Any, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
    **dict.fromkeys(("SAFETY", "PROHIBITED_CONTENT", "RECITATION", "BLOCKLIST", "SPII"), "refusal"),  # Gemini's
}
_USUAL_REASONS = ("", "stop", "length", "tool_calls", "content_filter")
_MALFORMED = "MALFORMED_FUNCTION_CALL"  # Gemini's, for a call that it could not parse and so withholds
_FAILURES = ("error", "abort", "insufficient_system_resource")  # finish reasons that mean half an answer


class Chat(Dialect):
    """The dialect of OpenAI's Chat Completions API."""

    route = "/chat/completions"
    capabilities = frozenset({"tools", "images", "reasoning", "streaming"})

    def write_request(self, request: Request, model: str, stream: bool) -> Json:
        body = relayed(request, model) if request.native else _write_body(request, model)
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        renamed = {"max_tokens": "max_completion_tokens"} if "max_completion_tokens" in body else {}
        return merged(body, sampling_fields(request, NAME, _SAMPLING | renamed))

    def assembler(self) -> Assembler:
        return chat_stream.Assembler()

    def read_reply(self, body: Json) -> Reply:
        choice = body["choices"][0]
        reason = str(choice.get("finish_reason") or "")
        if _MALFORMED in reason or choice.get("native_finish_reason") == _MALFORMED:
            problem = f"the model wrote a tool call that the server could not read: {_MALFORMED}"
            raise ProviderError(problem, "malformed", status=400)  # as Groq's has, so that no agent tries again
        if reason in _FAILURES:
            raise ProviderError(f"the reply was cut short by the server: {choice.get('error') or reason}")
        finish = _FINISHES.get(reason.partition(":")[0])  # Gemini adds a cause, as in `content_filter: SAFETY`
        fields = (choice.get("message") or {}) if finish == "refusal" else choice["message"]
        message = _read_message(fields, "assistant")
        if fields.get("refusal"):
            finish = "refusal"
        rest = kept(NAME, keep(NAME, body, ("choices", "usage", "model", "object", "created")))
        rest |= kept(NAME, keep(NAME, choice, ("index", "message", "finish_reason")))
        if reason not in _USUAL_REASONS:
            rest["finish_reason"] = reason
        return Reply(
            message,
            finish or ("tool_calls" if message.tool_calls else "stop"),
            _read_usage(body.get("usage") or choice.get("usage") or (body.get("x_groq") or {}).get("usage")),
            body.get("model"),
            extra={NAME: rest} if rest else None,
        )

    def client_variables(self, url: str, key: str) -> dict[str, str]:
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_BASE": f"{url}/v1", "OPENAI_API_KEY": key}

    def read_request(self, body: Json) -> Request:
        if body.get("n") not in (None, 1):
            raise ValueError("n must be 1, since each sample is a turn of its own")
        names = _SAMPLING | ({"max_tokens": "max_completion_tokens"} if "max_completion_tokens" in body else {})
        tools = body.get("tools") or ()
        return Request(
            [_read_message(message, message["role"]) for message in body["messages"]],
            [_read_tool(tool["function"]) for tool in tools if "function" in tool],
            Sampling(**sampling_settings(body, names)),
            uncarried(body, {"messages", "tools", "tool_choice", "n", *names.values()})
            + [f"a tool of type {tool['type']} was not carried over" for tool in tools if "function" not in tool],
            read_tool_choice(body.get("tool_choice")),
        )

    def write_reply(self, reply: Reply, request: Request) -> Json:
        usage = reply.usage or Usage()
        finish = "content_filter" if reply.finish == "refusal" else reply.finish
        return {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": reply.model,
            "choices": [{"index": 0, "message": _write_message(reply.message, []), "finish_reason": finish}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
                "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            },
        }

    def write_events(self, body: Json) -> Iterator[Event]:
        return chat_stream.events(body)

    def write_error(self, status: int, message: str) -> tuple[Json, list[Event]]:
        body = openai_error(status, message)
        return body, [Event("", dumps(body).decode())]


def _write_body(request: Request, model: str) -> Json:
    body: Json = {"model": model, "messages": list(_write_messages(request.messages, request.notes))}
    if request.tools:
        body["tools"] = [{"type": "function", "function": _write_tool(tool)} for tool in request.tools]
    if request.tools and (choice := request.tool_choice):
        name = choice.partition("tool:")[2]
        body["tool_choice"] = {"type": "function", "function": {"name": name}} if name else choice
    return body


def _write_tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters, **kept(NAME, tool.extra)}


def _write_messages(messages: Sequence[Message], notes: list[str]) -> Iterator[Json]:
    # A tool message can hold only text, so its images follow in a user's message once all the results are in.
    images: list[Part] = []
    for message in messages:
        if images and message.role != "tool":
            yield _write_message(Message(role="user", content=images), notes)
            images = []
        if message.role == "tool" and len(message.content) == 1 and message.content[0].type == "text":
            yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content[0].text}
        elif message.role == "tool":
            images += [part for part in message.content if part.type == "image"]
            yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text}
        else:
            yield _write_message(message, notes)
    if images:
        notes.append("the chat dialect has no images in tool results, so they followed in a user's message")
        yield _write_message(Message(role="user", content=images), notes)


def _write_message(message: Message, notes: list[str]) -> Json:
    only = message.content[0] if len(message.content) == 1 and not message.extra else None
    if only and only.type == "text" and not only.extra:
        return {"role": message.role, "content": only.text}  # most are this plain, and each turn writes them all again
    if only and only.type == "tool_call" and not only.extra:
        call = {"id": only.id, "type": "function", "function": {"name": only.name, "arguments": only.arguments or "{}"}}
        return {"role": message.role, "tool_calls": [call], "content": None}
    return _write_any_message(message, notes)


def _write_any_message(message: Message, notes: list[str]) -> Json:
    fields: Json = {"role": message.role}
    content: list[Json] = []
    for part in message.content:
        if part.type == "text":
            content.append({"type": "text", "text": part.text, **kept(NAME, part.extra)})
        elif part.type == "image":
            content.append({"type": "image_url", "image_url": {"url": part.url, **kept(NAME, part.extra)}})
        elif part.type == "tool_call":
            function = {"name": part.name, "arguments": part.arguments or "{}"}
            call = {"id": part.id, "type": "function", "function": function, **kept(NAME, part.extra)}
            fields.setdefault("tool_calls", []).append(call)
        elif part.type == "reasoning" and "chunk" in kept(NAME, part.extra):
            content.append(kept(NAME, part.extra)["chunk"])
        elif part.type == "reasoning":  # under the name that the server itself used
            name = kept(NAME, part.extra).get("field", _REASONING_FIELDS[0])
            fields[name] = fields.get(name, "") + part.text
        elif part.dialect == NAME:
            content.append(part.data)
        else:
            notes.append(f"a part of the {part.dialect} dialect was left out")
    if all(part.keys() == {"type", "text"} for part in content):
        fields["content"] = message.text or (None if "tool_calls" in fields else "")
    else:
        fields["content"] = content
    return fields | kept(NAME, message.extra)


def _read_tool(function: Json) -> ToolSpec:
    return ToolSpec(
        name=function["name"],
        description=function.get("description") or "",
        parameters=function.get("parameters") or {"type": "object", "properties": {}},
        extra=keep(NAME, function, ("name", "description", "parameters")),
    )


def _read_message(fields: Json, role: Any) -> Message:
    parts: list[Part] = []
    for name in _REASONING_FIELDS:
        if fields.get(name) and isinstance(fields[name], str):
            parts.append(Reasoning(text=fields[name], extra={NAME: {"field": name}}))
            break
    content = fields.get("content") or fields.get("refusal") or []
    parts += map(_read_part, content if isinstance(content, list) else [content])
    parts += map(_read_call, fields.get("tool_calls") or ())
    if legacy := _filled(fields.get("function_call")):
        parts.append(_read_call({"function": legacy}))
    return Message(
        role="system" if role == "developer" else role,
        content=parts,
        tool_call_id=fields.get("tool_call_id") if role == "tool" else None,
        extra=keep(NAME, fields, _MESSAGE_FIELDS if _filled(fields.get("audio")) else _MESSAGE_FIELDS_AND_AUDIO),
    )


def _read_part(part: Any) -> Part:
    match part:
        case str():
            return Text(text=part)
        case {"type": "text" | "output_text", "text": str(text)}:
            return Text(text=text, extra=keep(NAME, part, ("type", "text")))
        case {"type": "image_url", "image_url": str(url)}:
            return Image(url=url)
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return Image(url=url, extra=keep(NAME, image, ("url",)))
        case {"type": "thinking", "thinking": thinking}:
            text = thinking if isinstance(thinking, str) else "".join(chunk.get("text", "") for chunk in thinking)
            return Reasoning(text=text, extra={NAME: {"chunk": part}})
    return Opaque(dialect=NAME, data=part)


def _filled(table: Json | None) -> Json | None:
    """Some servers, such as Snowflake's, send every table that the API has, with blanks in those that do not apply."""
    return table if table and any(table.values()) else None


def _read_call(call: Json) -> ToolCall:
    custom = _filled(call.get("custom"))
    if custom:
        call = call | {"function": {"name": custom["name"], "arguments": {"input": custom["input"]}}}
    return ToolCall(
        id=str(call.get("id") or new_id("call")),
        name=call["function"].get("name") or "",
        arguments=as_text(call["function"].get("arguments")),
        extra=keep(NAME, call, ("id", "type", "function", "index", *(() if custom else ["custom"]))),
    )


def _read_usage(usage: Json | None) -> Usage | None:
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if not usage or not (prompt or completion):
        return None
    cost = usage.get("cost")
    return Usage(
        input_tokens=prompt,
        # Some servers leave reasoning out of the completion's count, though not out of the total or the bill.
        output_tokens=max(completion, count(usage, "total_tokens") - prompt),
        cache_read_tokens=count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning_tokens=count(usage, "completion_tokens_details", "reasoning_tokens"),
        cost=cost if isinstance(cost, int | float) else None,
    )
