"""A conversation as Gemini's `contents`, in which the results of tools are parts of the user's turns."""

from collections.abc import Iterator, Sequence

from rollcage.records import Json, Message, Part, Text, ToolCall, dumps
from rollcage_gemini.fields import is_before_gemini_3, listed
from rollcage_gemini.parts import NO_SIGNATURE, SIGNATURE, read_part, spelled_part, write_part


def read_contents(contents: Sequence[Json]) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[ToolCall] = []
    for content in contents:
        parts = [spelled_part(part) for part in listed(content.get("parts"))]
        if content.get("role") != "model":
            messages += _read_users_turn(parts, unanswered)
            continue
        # A client that keeps a streamed reply has one content for each chunk of it.
        earlier = messages.pop().content if messages and messages[-1].role == "assistant" else ()
        read = [read_part(part, f"call_{len(messages)}_{at}") for at, part in enumerate(parts, len(earlier))]
        messages.append(Message(role="assistant", content=_joined([*earlier, *read])))
        unanswered = messages[-1].tool_calls
    return messages


def _joined(parts: list[Part]) -> list[Part]:
    """With the pieces of one text, or of one thought, put together again."""
    joined: list[Part] = []
    for part in parts:
        last = joined[-1] if joined else None
        if last and (last.type == "text" or last.type == "reasoning") and last.type == part.type and not last.extra:
            joined[-1] = part.model_copy(update={"text": last.text + getattr(part, "text", "")})
        else:
            joined.append(part)
    return joined


def _read_users_turn(parts: list[Json], unanswered: list[ToolCall]) -> Iterator[Message]:
    results = [part["functionResponse"] for part in parts if "functionResponse" in part]
    for result in results:
        yield _read_result(result, _take_call_id(result, unanswered))
    rest = [read_part(part) for part in parts if "functionResponse" not in part]
    if rest or not results:
        yield Message(role="user", content=rest)


def _take_call_id(result: Json, unanswered: list[ToolCall]) -> str:
    """Ids are optional, so a result may be tied to its call only by its name and its place."""
    by_id = [call for call in unanswered if call.id == result.get("id")]
    by_name = [call for call in unanswered if call.name == result["name"]]
    for call in by_id or by_name:
        unanswered.remove(call)
        return call.id
    return str(result.get("id") or result["name"])


def _read_result(result: Json, call_id: str) -> Message:
    response = result.get("response") or {}
    match response:
        case {"output": str(text)} | {"error": str(text)} if len(response) == 1:
            pass
        case _:
            text = dumps(response).decode()
    media = [read_part(part) for part in listed(result.get("parts"))]
    content = [*([Text(text=text)] if text else []), *media]
    return Message(role="tool", tool_call_id=call_id, content=content, is_error=bool(response.get("error")))


def write_contents(messages: Sequence[Message], model: str, notes: list[str]) -> list[Json]:
    contents: list[Json] = []
    names: dict[str | None, str] = {}
    loose_images: list[Json] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if message.role == "assistant":
            names |= {call.id: call.name for call in message.tool_calls}
            parts = _write_models_turn(message, model, notes)
        elif message.role == "tool":
            result = _write_result(message, names.get(message.tool_call_id, "unknown"), notes)
            if is_before_gemini_3(model):
                loose_images += result.pop("parts", ())
            parts = [{"functionResponse": result}]
        else:
            parts = write_parts(message.content, notes)
        _append(contents, "model" if message.role == "assistant" else "user", parts)
        if loose_images and not (following and following.role == "tool"):
            _append(contents, "user", loose_images)
            loose_images = []
    return contents


def _append(contents: list[Json], role: str, parts: list[Json]) -> None:
    """The results of parallel calls must share a turn, and nothing else may be in it."""
    parts = parts or [{"text": " "}]  # an empty turn is refused, and leaving it out would join its neighbours
    last = contents[-1]["parts"] if contents else [{}]
    if "functionResponse" in parts[0] and "functionResponse" in last[0]:
        last += parts
    else:
        contents.append({"role": role, "parts": parts})


def write_parts(parts: Sequence[Part], notes: list[str]) -> list[Json]:
    written = [write_part(part, notes) for part in parts]
    return [part for part in written if part]


def _write_models_turn(message: Message, model: str, notes: list[str]) -> list[Json]:
    parts = write_parts(message.content, notes)
    calls = [part for part in parts if "functionCall" in part]
    if calls and SIGNATURE not in calls[0] and not is_before_gemini_3(model):
        notes.append("a tool call with no Gemini signature was sent with the placeholder that Google takes for one")
        calls[0][SIGNATURE] = NO_SIGNATURE
    return parts


def _write_result(message: Message, name: str, notes: list[str]) -> Json:
    result = {
        "id": message.tool_call_id,
        "name": name,
        "response": {"error" if message.is_error else "output": message.text},
    }
    media = write_parts([part for part in message.content if part.type != "text"], notes)
    return result | {"parts": media} if media else result
