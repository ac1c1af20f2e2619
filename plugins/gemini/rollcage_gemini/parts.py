"""The parts of a message: text, thoughts, images and function calls."""

import mimetypes
from urllib.parse import urlsplit

from rollcage.records import Image, Json, Opaque, Part, Reasoning, Text, ToolCall, dumps, loads
from rollcage_gemini.fields import NAME, as_extra, from_extra, others, spelled

SIGNATURE = "thoughtSignature"
NO_SIGNATURE = "skip_thought_signature_validator"
"""What Google takes in place of a signature, on a call that no Gemini model wrote."""

_FIELDS = ("functionCall", "functionResponse", "inlineData", "fileData", SIGNATURE)
_MEDIA_FIELDS = ("mimeType", "fileUri")
_STANDARD_BASE64 = str.maketrans("-_", "+/")


def spelled_part(part: Json) -> Json:
    return spelled(part, _FIELDS)


def read_part(part: Json, call_id: str = "") -> Part:
    """`call_id` is for a function call that has none of its own."""
    part = spelled_part(part)
    if part.get(SIGNATURE) == NO_SIGNATURE:
        del part[SIGNATURE]
    if "functionCall" in part:
        return _read_call(part, call_id)
    if "text" in part:
        kind = Reasoning if part.get("thought") else Text
        return kind(text=part["text"], extra=as_extra(others(part, ("text", "thought"))))
    url = _image_url(part)
    if url and not part.get("thought"):
        return Image(url=url, extra=as_extra(others(part, ("inlineData", "fileData"))))
    return Opaque(dialect=NAME, data=part)


def _read_call(part: Json, call_id: str) -> ToolCall:
    call = part["functionCall"]
    if "partialArgs" in call or call.get("willContinue"):
        raise ValueError("arguments that are streamed in pieces cannot be read: turn off streamFunctionCallArguments")
    return ToolCall(
        id=call.get("id") or call_id,
        name=call["name"],
        arguments=dumps(call.get("args") or {}).decode(),
        extra=as_extra(others(part, ("functionCall",))),
    )


def _image_url(part: Json) -> str | None:
    media = spelled(part.get("inlineData") or part.get("fileData") or {}, _MEDIA_FIELDS)
    if not media.get("mimeType", "").startswith("image/"):
        return None
    if "fileUri" in media:
        return str(media["fileUri"])
    return f"data:{media['mimeType']};base64,{media['data'].translate(_STANDARD_BASE64)}"


def write_part(part: Part, notes: list[str]) -> Json | None:
    if part.type == "opaque":
        if part.dialect != NAME:
            notes.append(f"a part of the {part.dialect} dialect was left out")
            return None
        return part.data
    rest = from_extra(part.extra)
    if part.type == "tool_call":
        return {"functionCall": {"id": part.id, "name": part.name, "args": _write_arguments(part.arguments)}, **rest}
    if part.type == "image":
        return _write_image(part.url) | rest
    if not (part.text or rest):  # an empty text is refused
        return None
    return {"text": part.text, **({"thought": True} if part.type == "reasoning" else {}), **rest}


def _write_image(url: str) -> Json:
    if not url.startswith("data:"):
        guess = mimetypes.guess_type(urlsplit(url).path)[0] or ""
        return {"fileData": {"mimeType": guess if guess.startswith("image/") else "image/jpeg", "fileUri": url}}
    header, _, data = url.partition(",")
    return {"inlineData": {"mimeType": header.removeprefix("data:").partition(";")[0], "data": data}}


def _write_arguments(arguments: str) -> Json:
    """The API takes only an object, and another provider's model may have written anything."""
    try:
        match loads(arguments or "{}"):
            case dict() as parsed:
                return parsed
    except ValueError:
        pass
    return {"invalid_json": arguments}
