"""Google's `generateContent`, as the Gemini API and Vertex AI speak it."""

import re
from collections.abc import Iterator
from itertools import takewhile
from urllib.parse import quote, urlsplit

from rollcage.contracts import Assembler, Dialect, Event, RequestHead
from rollcage.records import Json, Message, Reply, Request, dumps
from rollcage_gemini import replies, stream
from rollcage_gemini.contents import read_contents, write_contents, write_parts
from rollcage_gemini.fields import listed, others, spelled
from rollcage_gemini.parts import read_part
from rollcage_gemini.sampling import read_sampling, write_sampling
from rollcage_gemini.tools import read_choice, read_tools, write_choice, write_tools

_VERSIONS = ("v1", "v1beta", "v1alpha")
_FIELDS = ("model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Dialect):
    """The dialect of Google's Gemini API."""

    route = "/models/{model}:generateContent"
    keep_alive = b"\n\n"  # Google's Python SDK takes a comment for the start of an error
    capabilities = frozenset({"tools", "images", "reasoning", "streaming"})
    essential_fields = frozenset(
        {
            *(*_FIELDS, "parts", "functionDeclarations", "functionCallingConfig", "cachedContent", "safetySettings"),
            *("stopSequences", "responseMimeType", "responseSchema", "responseJsonSchema", "responseModalities"),
        }
    )

    def request_url(self, base: str, model: str, stream: bool) -> str:
        # The provider `google` has the address of the OpenAI-compatible route, and a user may paste a whole URL.
        root = re.sub(r"/openai$|/models/[^/]+:\w+$", "", base)
        if not re.search(r"/v\d", urlsplit(root).path):
            root += "/v1beta"
        name = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        return f"{root}/{quote(name, safe='/:')}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def write_request(self, request: Request, model: str, stream: bool) -> Json:
        body = spelled(request.native.body, _FIELDS) if request.native else _write_body(request, model)
        body.pop("model", None)
        extra = spelled(request.sampling.extra, _FIELDS)
        config = write_sampling(body.get("generationConfig", {}), request.sampling, model)
        config |= extra.pop("generationConfig", {})
        return body | extra | ({"generationConfig": config} if config else {})

    def assembler(self) -> Assembler:
        return stream.Assembler()

    def read_reply(self, body: Json) -> Reply:
        return replies.read_reply(body)

    def served_paths(self) -> list[str]:
        return _paths("generateContent") + _paths("streamGenerateContent")

    def counting_paths(self) -> list[str]:
        return _paths("countTokens")

    def client_variables(self, url: str, key: str) -> dict[str, str]:
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": key}

    def read_keys(self, head: RequestHead) -> list[str]:
        return [head.headers.get("x-goog-api-key", ""), head.query.get("key", ""), *super().read_keys(head)]

    def wants_stream(self, head: RequestHead, body: Json) -> bool:
        streamed = head.path.endswith(":streamGenerateContent")
        if streamed and head.query.get("alt") != "sse":
            raise ValueError("a stream is sent only as server-sent events: add ?alt=sse to the URL")
        return streamed

    def write_count(self, tokens: int) -> Json:
        return {"totalTokens": tokens}

    def read_request(self, body: Json) -> Request:
        body = spelled(body.get("generateContentRequest", body), _FIELDS)  # as `countTokens` may wrap it
        notes = [f"the request's {name} was not carried over" for name in others(body, _FIELDS)]
        system = [read_part(part) for part in listed(body.get("systemInstruction", {}).get("parts"))]
        messages = [Message(role="system", content=system)] if system else []
        return Request(
            messages=messages + read_contents(listed(body["contents"])),
            tools=read_tools(body.get("tools"), notes),
            sampling=read_sampling(body.get("generationConfig", {}), notes),
            tool_choice=read_choice(body.get("toolConfig", {}), notes),
            notes=notes,
        )

    def write_reply(self, reply: Reply, request: Request) -> Json:
        return replies.write_reply(reply)

    def write_events(self, body: Json) -> Iterator[Event]:
        return stream.events(body)

    def write_error(self, status: int, message: str) -> tuple[Json, list[Event]]:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        body = {"error": {"code": status, "message": message, "status": name}}
        return body, [Event("", dumps(body).decode())]


def _paths(method: str) -> list[str]:
    return [f"/{version}/models/{{model}}:{method}" for version in _VERSIONS]


def _write_body(request: Request, model: str) -> Json:
    system = list(takewhile(lambda message: message.role == "system", request.messages))
    body: Json = {"contents": write_contents(request.messages[len(system) :], model, request.notes)}
    instruction = write_parts([part for message in system for part in message.content], request.notes)
    if instruction:
        body["systemInstruction"] = {"parts": instruction}
    if request.tools:
        body["tools"] = write_tools(list(request.tools))
    if request.tools and request.tool_choice:
        body["toolConfig"] = write_choice(request.tool_choice)
    return body
