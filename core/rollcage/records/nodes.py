"""The nodes of a trace's graph, and a compact form for very many of them.

An agent that changes its system prompt at each turn starts a new branch each time, which repeats all the messages so
far. Their number grows with the square of the turns, so each such stretch is held, and stored, as one `Repeat`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self, overload

from pydantic import AfterValidator, Field, PlainSerializer

from rollcage.records.message import Frozen, Message

COMPACT_FROM = 20_000  # nodes, up to which a trace has a plain list of them
MOST_NODES = 100_000_000


class Node(Frozen):
    """A message at one place in a trace's graph."""

    parent: int | None
    """The node before this one in what the model saw."""
    message: Message | int
    """The message, or the earlier node that already holds it."""


class Repeat(Frozen):
    """In a stored trace: a chain of `count` nodes that have the messages of the nodes from `first` on."""

    parent: int | None
    """That of the chain's first node."""
    first: int = Field(ge=0)
    count: int = Field(ge=1, le=1_000_000)


@dataclass(slots=True)
class _Chain:
    """A `Repeat` that can grow. Its messages are `holders[offset:]`, and chains with the same ones share that list."""

    parent: int | None
    first: int
    holders: list[int]
    offset: int
    count: int = 0

    def add(self, holder: int) -> None:
        end = self.offset + self.count
        if end < len(self.holders) and self.holders[end] != holder:
            self.holders, self.offset, end = self.holders[self.offset : end], 0, self.count
        if end == len(self.holders):
            self.holders.append(holder)
        self.count += 1


class CompactNodes(Sequence[Node]):
    """A sequence of nodes that can be added to like a list, and holds each repeated stretch in constant space."""

    def __init__(self, entries: Iterable[Node | Repeat] = ()) -> None:
        self._pieces: list[Node | _Chain] = []
        self._starts: list[int] = []
        self._length = 0
        self._latest: dict[int, int] = {}
        """For each node that holds a message, the last one that repeats it."""
        self.extend(entries)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        if isinstance(index, slice):
            return [self[position] for position in range(self._length)[index]]
        position = range(self._length)[index]
        piece, depth = self._find(position)
        if isinstance(piece, Node):
            return piece
        return Node(parent=position - 1 if depth else piece.parent, message=piece.holders[piece.offset + depth])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and all(map(Node.__eq__, self, other))

    __hash__ = None  # type: ignore[assignment]

    def __iadd__(self, entries: Iterable[Node | Repeat]) -> Self:
        self.extend(entries)
        return self

    def extend(self, entries: Iterable[Node | Repeat]) -> None:
        """Raises `ValueError` for a `Repeat` of nodes that are not there."""
        for entry in entries:
            if isinstance(entry, Node):
                self.append(entry)
                continue
            if entry.first >= self._length or self._length + entry.count > MOST_NODES:
                raise ValueError("a repeat refers to nodes that do not come before it, or makes too many")
            for depth in range(entry.count):
                self._refer(self._length - 1 if depth else entry.parent, self._holder(entry.first + depth))

    def append(self, node: Node) -> None:
        if isinstance(node.message, int):
            if not (0 <= node.message < self._length and self._holder(node.message) == node.message):
                raise ValueError("a node refers to one that does not come before it, or holds no message")
            self._refer(node.parent, node.message)
            return
        self._pieces.append(node)
        self._starts.append(self._length)
        self._length += 1

    def entries(self, start: int = 0) -> Iterator[Node | Repeat]:
        """The nodes from `start` on, as they are stored."""
        for number in range(max(0, bisect_right(self._starts, start) - 1), len(self._pieces)):
            piece, begins = self._pieces[number], self._starts[number]
            skipped = max(0, start - begins)
            count = (piece.count if isinstance(piece, _Chain) else 1) - skipped
            if count == 1:
                yield self[begins + skipped]
            elif count > 1 and isinstance(piece, _Chain):
                parent = start - 1 if skipped else piece.parent
                yield Repeat(parent=parent, first=piece.first + skipped, count=count)

    def _refer(self, parent: int | None, holder: int) -> None:
        chain = self._pieces[-1]
        if isinstance(chain, Node) or parent != self._length - 1 or self._holder(chain.first + chain.count) != holder:
            chain = self._begin_chain(parent, self._latest.get(holder, holder))
        chain.add(holder)
        self._latest[holder] = self._length
        self._length += 1

    def _begin_chain(self, parent: int | None, first: int) -> _Chain:
        source, depth = self._find(first)
        if isinstance(source, _Chain):
            chain = _Chain(parent, first, source.holders, source.offset + depth)
        else:
            chain = _Chain(parent, first, [], 0)
        self._pieces.append(chain)
        self._starts.append(self._length)
        return chain

    def _find(self, position: int) -> tuple[Node | _Chain, int]:
        number = bisect_right(self._starts, position) - 1
        return self._pieces[number], position - self._starts[number]

    def _holder(self, position: int) -> int:
        piece, depth = self._find(position)
        return position if isinstance(piece, Node) else piece.holders[piece.offset + depth]


class _Gained(list[Node]):
    """The last nodes of a compact trace, which know their stored form."""

    stored: list[Node | Repeat]


def gained(nodes: Sequence[Node], start: int) -> list[Node]:
    """The nodes from `start` on, for an event."""
    if isinstance(nodes, list):
        return nodes[start:]
    assert isinstance(nodes, CompactNodes)
    result = _Gained(nodes[start:])
    result.stored = list(nodes.entries(start))
    return result


def compacted(nodes: Iterable[Node | Repeat]) -> Any:
    """As a value for `Trace.nodes`, which is typed as the list that it usually is."""
    return nodes if isinstance(nodes, CompactNodes) else CompactNodes(nodes)


def has_repeats(entries: Iterable[object]) -> bool:
    return Repeat in map(type, entries)


def as_stored(nodes: Sequence[Node]) -> Sequence[Node | Repeat]:
    if type(nodes) is list:
        return nodes
    return list(nodes.entries()) if isinstance(nodes, CompactNodes) else getattr(nodes, "stored", nodes)


def _loaded(entries: list[Node | Repeat]) -> Any:
    return compacted(entries) if has_repeats(entries) else entries


if TYPE_CHECKING:
    GainedNodes = list[Node]
    Nodes = list[Node]
else:
    GainedNodes = list[Annotated[Node | Repeat, Field(union_mode="left_to_right")]]
    """Read back from a journal, it may hold repeats of earlier events' nodes."""
    Nodes = Annotated[GainedNodes, AfterValidator(_loaded), PlainSerializer(as_stored, return_type=GainedNodes)]
