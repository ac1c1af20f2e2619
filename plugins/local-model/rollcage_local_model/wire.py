"""From Rollcage's records to the worker's JSON, and back."""

import re
import uuid

from rollcage.errors import ProviderError
from rollcage.records import Json, Message, Reply, Request, Tokens, ToolCall, Usage, dumps, loads

DEFAULT_MAX_TOKENS = 256

_TOOL_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)


def job(request: Request) -> Json:
    """Messages and tools take the shape that Hugging Face's chat templates expect."""
    sampling = request.sampling
    ignored = [*sampling.extra, *(["reasoning_effort"] if sampling.reasoning_effort else [])]
    request.notes.extend(f"The local model has no sampling setting {name}, so it was ignored." for name in ignored)
    if any(message.reasoning for message in request.messages):
        request.notes.append("Earlier reasoning was left out of the local model's prompt.")
    return {
        "messages": [_message(message) for message in request.messages],
        "tools": [
            {"type": "function", "function": tool.model_dump(include={"name", "description", "parameters"})}
            for tool in request.tools
        ],
        "temperature": sampling.temperature or 0.0,
        "top_p": sampling.top_p or 1.0,
        "max_tokens": sampling.max_tokens or DEFAULT_MAX_TOKENS,
        "stop": [stop for stop in sampling.stop or () if stop],
        "seed": sampling.seed,
    }


def reply(result: Json, model: str) -> Reply:
    tokens = Tokens(**result["tokens"])
    message = _with_calls(result["text"]) if result["may_call"] else Message(role="assistant", content=result["text"])
    return Reply(
        message=message,
        finish="tool_calls" if message.tool_calls and result["finish"] == "stop" else result["finish"],
        usage=Usage(input_tokens=len(tokens.prompt_ids), output_tokens=len(tokens.completion_ids), cost=0.0),
        model=model,
        tokens=tokens,
    )


def _message(message: Message) -> Json:
    for part in message.content:
        if part.type == "image":
            raise ProviderError("The local model reads only text, and the prompt holds an image.", "request")
        if part.type == "opaque":
            raise ProviderError(f"The prompt holds a part that only the {part.dialect} API can read.", "request")
    plain: Json = {"role": message.role, "content": message.text}
    if message.tool_call_id:
        plain["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        plain["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _object(call.arguments)}}
            for call in message.tool_calls
        ]
    return plain


def _with_calls(text: str) -> Message:
    """Lift out each `<tool_call>` block that names a tool. Any other stays in the text, as the model wrote it."""
    calls = []

    def lift(block: re.Match[str]) -> str:
        call = _object(block[1])
        if isinstance(call, str) or not isinstance(call.get("name"), str):
            return block[0]
        arguments = call.get("arguments", {})
        written = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        calls.append(ToolCall(id=f"call_{uuid.uuid4().hex[:12]}", name=call["name"], arguments=written))
        return ""

    rest = _TOOL_CALL.sub(lift, text)
    return Message(role="assistant", content=[*filter(None, [rest.strip() if calls else rest]), *calls])


def _object(text: str) -> Json | str:
    """The JSON object in this text, or else the text."""
    try:
        value = loads(text)
    except ValueError:
        return text
    return value if isinstance(value, dict) else text
