"""A reply's body: its one candidate, why that ended, and the tokens counted."""

import uuid

from rollcage.errors import ProviderError
from rollcage.records import Finish, Json, Message, Native, Reply, Usage
from rollcage_gemini.contents import write_parts
from rollcage_gemini.fields import NAME, as_extra, others
from rollcage_gemini.parts import read_part

_BLOCKS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_FINISHES: dict[str, Finish] = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(_BLOCKS, "refusal")}
_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
# The server checks what its model wrote, and withholds what fails.
_REJECTIONS = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")


def is_blocked(body: Json) -> bool:
    """Whether the prompt itself was refused, so that there is no candidate."""
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def read_reply(body: Json) -> Reply:
    usage = _read_usage(body.get("usageMetadata") or {})
    rest = others(body, ("candidates", "usageMetadata", "modelVersion", "createTime"))
    if is_blocked(body):
        return Reply(Message(role="assistant"), "refusal", usage, body.get("modelVersion"), extra=as_extra(rest))
    candidate = _with_call_ids(body["candidates"][0])
    finish = _read_finish(candidate)
    message = Message(role="assistant", content=[read_part(part) for part in parts_of(candidate)])
    rest |= others(candidate, ("content", "index", *(["finishReason"] if finish != "refusal" else [])))
    return Reply(
        message,
        "tool_calls" if finish == "stop" and message.tool_calls else finish,
        usage,
        body.get("modelVersion"),
        extra=as_extra(rest),
        native=Native(NAME, body | {"candidates": [candidate]}),
    )


def parts_of(candidate: Json) -> list[Json]:
    return list((candidate.get("content") or {}).get("parts") or ())


def with_parts(candidate: Json, parts: list[Json]) -> Json:
    return candidate | {"content": {"role": "model", "parts": parts}}


def _with_call_ids(candidate: Json) -> Json:
    """Gemini often gives none. An agent gets ours, so that the calls which it sends back are known again."""
    parts = parts_of(candidate)
    for position, part in enumerate(parts):
        if "functionCall" in part and not part["functionCall"].get("id"):
            parts[position] = part | {"functionCall": part["functionCall"] | {"id": f"call_{uuid.uuid4().hex[:24]}"}}
    return with_parts(candidate, parts) if parts else candidate


def _read_finish(candidate: Json) -> Finish:
    """A reason that is not known to end a whole reply is an error, since half an answer must not be scored."""
    reason = candidate.get("finishReason") or ("STOP" if parts_of(candidate) else "no reason")
    if reason in _FINISHES:
        return _FINISHES[reason]
    cause = f"{reason} {candidate.get('finishMessage') or ''}"[:500].strip()
    if reason in _REJECTIONS:
        raise ProviderError(f"the server rejected what the model wrote: {cause}", "malformed", status=400)
    if reason == "MISSING_THOUGHT_SIGNATURE":
        raise ProviderError(f"the server refused the request's history: {cause}", "request", status=400)
    if reason == "CONTINUATION":  # a client that went on would leave only the reply's last piece to be scored
        problem = "the reply needs more than one request, which is not supported. Set sampling.max_tokens lower"
        raise ProviderError(f"{problem}: {cause}", "request", status=400)
    if reason == "PUP_LIMITED_DISABLED":
        raise ProviderError(f"the account is limited or disabled: {cause}", "account", status=403)
    raise ProviderError(f"the reply was cut short by the server: {cause}")


def _read_usage(counts: Json) -> Usage | None:
    def count(name: str) -> int:
        return max(0, int(counts.get(name) or 0))

    usage = Usage(
        input_tokens=count("promptTokenCount") + count("toolUsePromptTokenCount"),
        output_tokens=count("candidatesTokenCount") + count("thoughtsTokenCount"),
        cache_read_tokens=count("cachedContentTokenCount"),
        reasoning_tokens=count("thoughtsTokenCount"),
    )
    return usage if usage.tokens else None


def write_reply(reply: Reply) -> Json:
    usage = reply.usage or Usage()
    candidate = {"index": 0, "finishReason": _REASONS[reply.finish]}
    return {
        "candidates": [with_parts(candidate, write_parts(reply.message.content, []))],
        "usageMetadata": {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cache_read_tokens,
            "candidatesTokenCount": max(0, usage.output_tokens - usage.reasoning_tokens),
            "thoughtsTokenCount": usage.reasoning_tokens,
            "totalTokenCount": usage.tokens,
        },
        "modelVersion": reply.model,
        "responseId": uuid.uuid4().hex,
    }
