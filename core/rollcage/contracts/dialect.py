"""A dialect is a model API's wire format. It converts, and does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple, Protocol

from rollcage.records import Json, Reply, Request


class Event(NamedTuple):
    """A server-sent event."""

    name: str
    data: str

    def encode(self) -> bytes:
        lines = [f"event: {self.name}"] if self.name else []
        return "\n".join([*lines, *(f"data: {line}" for line in self.data.split("\n")), "\n"]).encode()


class RequestHead(NamedTuple):
    """The parts of a client's HTTP request that come before its body."""

    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """Their names may be given in any case."""
    model: str | None = None
    """What stood for `{model}` in the path that was served."""


class Assembler(Protocol):
    """A builder of one reply's body from its stream of events."""

    def add(self, event: Json) -> None: ...

    def body(self) -> Json | None:
        """The reply as it would have come unstreamed, or None if the stream stopped short of its end."""


class Dialect(ABC):
    """A wire format for model calls, read and written in both directions.

    Reading a body of the wrong shape may raise `LookupError`, `TypeError`, `ValueError` or `AttributeError`.
    """

    route: ClassVar[str]
    """The path after `/v1`."""
    counting_route: ClassVar[str | None] = None
    """Where clients ask how many tokens a request has."""
    relayed_headers: ClassVar[tuple[str, ...]] = ()
    """Those of a client that mean something to the provider."""
    keep_alive: ClassVar[bytes] = b": waiting\n\n"
    """Keeps a stream open, and is nothing that a client would take for part of the reply."""
    capabilities: ClassVar[frozenset[str]] = frozenset()
    essential_fields: ClassVar[frozenset[str]] = frozenset()
    """Names in a request, at any depth, without which the model would be asked something else.

    A provider leaves out any other field that its server refuses, and tries again.
    """

    # As a client.

    def url(self, base: str) -> str:
        return base + self.route

    def request_url(self, base: str, model: str, stream: bool) -> str:
        """For an API that takes the model or the choice of streaming in the URL, which may have a query."""
        return self.url(base)

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def write_request(self, request: Request, model: str, stream: bool) -> Json:
        """With `request.native`, that body with only the model, streaming and sampling changed."""

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def read_reply(self, body: Json) -> Reply:
        """An agent that speaks this dialect gets `body`, or the reply's `native` body if that is set here."""

    # As a server.

    def served_paths(self) -> list[str]:
        """Where clients post their requests. `{model}` in one stands for any model's name."""
        return [f"/v1{self.route}"]

    def counting_paths(self) -> list[str]:
        return [f"/v1{self.counting_route}"] if self.counting_route else []

    def client_variables(self, url: str, key: str) -> dict[str, str]:
        """The environment variables that lead this API's usual clients to a server. `url` has no path."""
        return {}

    def read_keys(self, head: RequestHead) -> list[str]:
        """Whatever stands where a client may put its key."""
        return [head.headers.get("Authorization", "").removeprefix("Bearer "), head.headers.get("x-api-key", "")]

    def wants_stream(self, head: RequestHead, body: Json) -> bool:
        return bool(body.get("stream"))

    def write_count(self, tokens: int) -> Json:
        """The reply at a counting path."""
        return {"input_tokens": tokens}

    @abstractmethod
    def read_request(self, body: Json) -> Request:
        """Its notes say what another dialect would not get."""

    @abstractmethod
    def write_reply(self, reply: Reply, request: Request) -> Json: ...

    @abstractmethod
    def write_events(self, body: Json) -> Iterator[Event]:
        """The stream that assembles to `body`."""

    @abstractmethod
    def write_error(self, status: int, message: str) -> tuple[Json, list[Event]]:
        """The error as a body, and as the events to send where a stream has already begun."""
