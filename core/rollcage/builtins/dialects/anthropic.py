"""Anthropic Messages."""

import re
from collections.abc import Iterator
from typing import Any

from rollcage.builtins.dialects import anthropic_stream
from rollcage.builtins.dialects.fields import (
    as_text,
    count,
    keep,
    kept,
    merged,
    new_id,
    read_tool_choice,
    relayed,
    sampling_fields,
    sampling_settings,
    uncarried,
)
from rollcage.contracts import Assembler, Dialect, Event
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
    loads,
)

NAME = "anthropic"
DEFAULT_MAX_TOKENS = 16_384  # the API has no default of its own

# Here this effort is the same as naming none, and Claude Code always sends it. Elsewhere it would ask for more.
_DEFAULT_EFFORT = "high"
_SAMPLING = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_tokens",
    "stop": "stop_sequences",
    "reasoning_effort": "output_config.effort",
}
_FINISHES: dict[Any, Finish] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "refusal": "refusal"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic(Dialect):
    """The dialect of Anthropic's Messages API."""

    route = "/messages"
    counting_route = "/messages/count_tokens"
    relayed_headers = ("anthropic-beta",)
    keep_alive = Event("ping", '{"type": "ping"}').encode()
    capabilities = frozenset({"tools", "images", "reasoning", "streaming", "cache_control"})

    def url(self, base: str) -> str:
        return f"{base.removesuffix('/v1')}/v1{self.route}"  # its SDK's base URLs lack the /v1 that OpenAI's have

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def write_request(self, request: Request, model: str, stream: bool) -> Json:
        body = relayed(request, model) if request.native else _write_body(request, model)
        if request.sampling.reasoning_effort and not request.native:
            body["thinking"] = {"type": "adaptive"}
        if stream:
            body["stream"] = True
        return merged(body, sampling_fields(request, NAME, _SAMPLING))

    def assembler(self) -> Assembler:
        return anthropic_stream.Assembler()

    def read_reply(self, body: Json) -> Reply:
        message = Message(role="assistant", content=_read_blocks(body["content"]))
        # An iteration may be another model's, at another price, so these stay on record.
        rest = body | {"iterations": (body.get("usage") or {}).get("iterations")}
        return Reply(
            message,
            _FINISHES.get(body.get("stop_reason")) or ("tool_calls" if message.tool_calls else "stop"),
            _read_usage(body.get("usage")),
            body.get("model"),
            extra=keep(NAME, rest, ("type", "role", "content", "usage", "model")),
        )

    def client_variables(self, url: str, key: str) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}

    def read_request(self, body: Json) -> Request:
        messages = [Message(role="system", content=_read_blocks(body["system"]))] if body.get("system") else []
        for message in body["messages"]:
            messages += _read_message(message)
        tools = body.get("tools") or ()
        settings = sampling_settings(body, _SAMPLING)
        if settings.get("reasoning_effort") == _DEFAULT_EFFORT:
            del settings["reasoning_effort"]
        return Request(
            messages,
            [_read_tool(tool) for tool in tools if "input_schema" in tool],
            Sampling(**settings),
            uncarried(body, {"messages", "system", "tools", "tool_choice", "output_config", *_SAMPLING.values()})
            + uncarried(body.get("output_config") or {}, ["effort"] if "reasoning_effort" in settings else [])
            + [f"the provider's own tool {t['type']} was not carried over" for t in tools if "input_schema" not in t],
            read_tool_choice(body.get("tool_choice")),
        )

    def write_reply(self, reply: Reply, request: Request) -> Json:
        usage = reply.usage or Usage()
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": [block for part in reply.message.content if (block := _write_block(part, [], signed=False))],
            "stop_reason": _STOP_REASONS[reply.finish],
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
                "cache_read_input_tokens": usage.cache_read_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
            },
        }

    def write_events(self, body: Json) -> Iterator[Event]:
        return anthropic_stream.events(body)

    def write_error(self, status: int, message: str) -> tuple[Json, list[Event]]:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        body = {"type": "error", "error": {"type": kind, "message": message}}
        return body, [Event("error", dumps(body).decode())]


def is_paused(reply: Reply) -> bool:
    """Whether the server stopped in the middle of the turn, and goes on once it is sent this reply."""
    return kept(NAME, reply.extra).get("stop_reason") in ("pause_turn", "compaction")


def _write_body(request: Request, model: str) -> Json:
    system: list[Json] = []
    messages: list[Json] = []
    for message in request.messages:
        blocks = _write_blocks(message, request.notes)
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system" and not messages:
            system += blocks
        elif messages and messages[-1]["role"] == role:  # the results of parallel calls must share a message
            messages[-1]["content"] += blocks
        elif blocks:  # an empty message is refused
            messages.append({"role": role, "content": blocks})
    body: Json = {"model": model, "max_tokens": DEFAULT_MAX_TOKENS, "messages": messages}
    if system:
        body["system"] = system
    if request.tools:
        body["tools"] = [_write_tool(tool) for tool in request.tools]
    if request.tools and (choice := request.tool_choice):
        name = choice.partition("tool:")[2]
        body["tool_choice"] = {"type": "tool", "name": name} if name else {"type": choice.replace("required", "any")}
    return body


def _legal(call_id: str | None) -> str:
    """Other providers' ids can hold characters that this API refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id or "")


def _write_tool(tool: ToolSpec) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.parameters,
        **kept(NAME, tool.extra),
    }


def _write_blocks(message: Message, notes: list[str]) -> list[Json]:
    blocks = [block for part in message.content if (block := _write_block(part, notes))]
    if message.role != "tool":
        return blocks
    result = {"type": "tool_result", "tool_use_id": _legal(message.tool_call_id), "content": blocks}
    return [result | ({"is_error": True} if message.is_error else {}) | kept(NAME, message.extra)]


def _write_block(part: Part, notes: list[str], *, signed: bool = True) -> Json | None:
    """`signed` leaves out reasoning from elsewhere, which the API would refuse."""
    if part.type == "opaque":
        if part.dialect != NAME:
            notes.append(f"a part of the {part.dialect} dialect was left out")
        return part.data if part.dialect == NAME else None
    rest = kept(NAME, part.extra)
    if part.type == "text":
        return {"type": "text", "text": part.text, **rest} if part.text.strip() or not signed else None
    if part.type == "image":
        return {"type": "image", "source": _write_source(part.url), **rest}
    if part.type == "tool_call":
        return {
            "type": "tool_use",
            "id": _legal(part.id) if signed else part.id,
            "name": part.name,
            "input": _write_input(part.arguments),
            **rest,
        }
    if signed and "signature" not in rest:
        notes.append("reasoning with no Anthropic signature was left out")
        return None
    return {"type": "thinking", "thinking": part.text, "signature": "", **rest}


def _write_source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    return {"type": "base64", "media_type": header.removeprefix("data:").partition(";")[0], "data": data}


def _write_input(arguments: str) -> Json:
    try:
        value = loads(arguments or "{}")
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"invalid_json": arguments}


def _read_tool(tool: Json) -> ToolSpec:
    return ToolSpec(
        name=tool["name"],
        description=tool.get("description") or "",
        parameters=tool["input_schema"],
        extra=keep(NAME, tool, ("name", "description", "input_schema")),
    )


def _read_message(message: Json) -> Iterator[Message]:
    content = message["content"]
    results = [] if isinstance(content, str) else [block for block in content if block["type"] == "tool_result"]
    for result in results:
        yield Message(
            role="tool",
            tool_call_id=result["tool_use_id"],
            content=_read_blocks(result.get("content")),
            is_error=bool(result.get("is_error")),
            extra=keep(NAME, result, ("type", "tool_use_id", "content", "is_error")),
        )
    rest = [block for block in content if block["type"] != "tool_result"] if results else content
    if rest or not results:
        yield Message(role=message["role"], content=_read_blocks(rest))


def _read_blocks(content: Any) -> list[Part]:
    return [Text(text=content)] if isinstance(content, str) else [_read_block(block) for block in content or ()]


def _read_block(block: Json) -> Part:
    match block:
        case {"type": "text"}:
            return Text(text=block["text"], extra=keep(NAME, block, ("type", "text")))
        case {"type": "thinking"}:
            rest = {"signature": ""} | kept(NAME, keep(NAME, block, ("type", "thinking")))
            return Reasoning(text=block.get("thinking") or "", extra={NAME: rest})
        case {"type": "tool_use"}:
            return ToolCall(
                id=block.get("id") or new_id("toolu"),
                name=block["name"],
                arguments=block.get("partial_json") or as_text(block.get("input")),
                extra=keep(NAME, block, ("type", "id", "name", "input", "partial_json")),
            )
        case {"type": "image", "source": {"type": "base64" | "url"} as source}:
            url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
            return Image(url=url, extra=keep(NAME, block, ("type", "source")))
    return Opaque(dialect=NAME, data=block)


def _read_usage(usage: Json | None) -> Usage | None:
    result = _read_counts(usage)
    for iteration in (usage or {}).get("iterations") or ():
        if iteration.get("type") == "compaction":  # billed, but left out of the totals
            result += _read_counts(iteration)
    return result if result.tokens else None


def _read_counts(usage: Json | None) -> Usage:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        input_tokens=count(usage, "input_tokens") + read + written,
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count(usage, "output_tokens_details", "thinking_tokens"),
    )
