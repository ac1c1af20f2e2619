"""A reply as a stream. Each event looks like a whole reply, and has the next parts."""

from collections.abc import Iterator

from rollcage.contracts import Event
from rollcage.records import Json, dumps
from rollcage_gemini.fields import others
from rollcage_gemini.replies import is_blocked, parts_of, with_parts

_TEXT_FIELDS = ("text", "thought")


class Assembler:
    """An assembler that builds a `generateContent` reply from its streamed events."""

    def __init__(self) -> None:
        self._body: Json = {}
        self._candidate: Json = {}
        self._runs: list[list[Json]] = []
        """The parts so far. The pieces of one text are in one list."""

    def add(self, event: Json) -> None:
        self._body |= others(event, ["candidates"])
        for candidate in (event.get("candidates") or ())[:1]:
            self._candidate |= others(candidate, ["content"])
            for part in parts_of(candidate):
                self._add_part(part)

    def _add_part(self, part: Json) -> None:
        if self._runs and _continues(self._runs[-1][-1], part):
            self._runs[-1].append(part)
        elif part.get("text") or others(part, _TEXT_FIELDS):
            self._runs.append([part])

    def body(self) -> Json | None:
        if is_blocked(self._body):
            return self._body
        if not self._candidate.get("finishReason"):
            return None
        return self._body | {"candidates": [with_parts(self._candidate, [*map(_joined, self._runs)])]}


def _continues(last: Json, part: Json) -> bool:
    """A signature comes with a text's last piece, and ends it."""
    same_kind = "text" in last and "text" in part and bool(last.get("thought")) == bool(part.get("thought"))
    return same_kind and not others(last, _TEXT_FIELDS)


def _joined(run: list[Json]) -> Json:
    return run[-1] | {"text": "".join(part["text"] for part in run)} if len(run) > 1 else run[0]


def events(body: Json) -> Iterator[Event]:
    """Thoughts come first and apart, since clients take an event for a thought by its first part."""
    if is_blocked(body):
        yield _event(body)
        return
    candidate = body["candidates"][0]
    parts = parts_of(candidate)
    while len(parts) > 1 and parts[0].get("thought"):
        thought = with_parts({"index": 0}, [parts.pop(0)])
        yield _event(others(body, ["usageMetadata"]) | {"candidates": [thought]})
    ending = {"finishReason": candidate.get("finishReason") or "STOP"}
    yield _event(body | {"candidates": [with_parts(candidate | ending, parts)]})


def _event(body: Json) -> Event:
    return Event("", dumps(body).decode())
