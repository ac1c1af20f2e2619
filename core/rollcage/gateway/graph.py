"""Placing conversations in a trace's graph, so that each message is held once."""

import json
from collections.abc import Hashable, Sequence

from rollcage.records import Message, Node, Part, Trace, loads
from rollcage.records.nodes import COMPACT_FROM, compacted


class Graph:
    """The index by which a trace's messages are found again, so that a repeated one makes no new node."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._holders: dict[Hashable, int] = {}
        self._children: dict[tuple[int | None, int], int] = {}
        self._path: list[tuple[Message, int]] = []
        self._placed: Sequence[Message] | None = None
        self._held = False

    def hold(self, node: int) -> None:
        """Make this the head, and keep it so until `release`."""
        self._trace.head, self._held = node, True

    def release(self) -> None:
        self._held = False

    def place(self, messages: Sequence[Message]) -> int | None:
        """Add what is new in this conversation, make it the head, and return its last node."""
        # A harness in this process sends the very same objects again, which spares comparing them.
        shared = 0
        for (known, _), message in zip(self._path, messages, strict=False):
            if known is not message:
                break
            shared += 1
        del self._path[shared:]
        self._placed = messages
        if len(self._trace.nodes) > max(COMPACT_FROM, 4 * len(self._holders)):
            self._trace.nodes = compacted(self._trace.nodes)
        for message in messages[shared:]:
            self._extend(message, sampled=False)
        self._move_head(node := self._path[-1][1] if self._path else None)
        return node

    def reply(self, prompt: Sequence[Message], message: Message) -> int:
        if prompt is not self._placed:  # another call has moved the head meanwhile
            self.place(prompt)
        self._placed = None
        self._move_head(node := self._extend(message, sampled=True))
        return node

    def _move_head(self, node: int | None) -> None:
        if not self._held:
            self._trace.head = node

    def _extend(self, message: Message, *, sampled: bool) -> int:
        nodes = self._trace.nodes
        parent = self._path[-1][1] if self._path else None
        key = identity(message)
        holder = self._holders.setdefault(key, len(nodes))
        if sampled and holder < len(nodes) and nodes[holder].message != message:
            holder = len(nodes)  # a sample is kept exactly, even where it differs only in its provider's fields
            node = self._children[parent, self._holders[key]] = len(nodes)
        else:
            node = self._child(parent, holder)
        if node == len(nodes):
            nodes.append(Node(parent=parent, message=message if holder == node else holder))
        self._path.append((message, node))
        return node

    def _child(self, parent: int | None, holder: int) -> int:
        """The node with this message after `parent`, or the place for a new one.

        A repeat that directly follows its parent is found there, since an index of them all could grow very large.
        """
        nodes = self._trace.nodes
        if parent is not None and holder < len(nodes) and (parent, holder) not in self._children:
            after = parent + 1
            if after == len(nodes) or (nodes[after].parent == parent and nodes[after].message == holder):
                return after
        return self._children.setdefault((parent, holder), len(nodes))


def identity(message: Message) -> Hashable:
    """What makes two messages the same, whichever way an agent spells them when it sends its history back."""
    if len(message.content) == 1 and message.content[0].type == "text":  # most are, and this spares three passes
        return message.role, message.content[0].text, message.tool_call_id, message.is_error, (), ()
    if len(message.content) == 1 and message.content[0].type == "tool_call":
        return message.role, "", message.tool_call_id, message.is_error, (part_identity(message.content[0]),), ()
    parts = [part_identity(part) for part in message.content if part.type not in ("text", "reasoning")]
    thoughts = sorted([part.text for part in message.content if part.type == "reasoning"])
    return message.role, message.text, message.tool_call_id, message.is_error, tuple(parts), tuple(thoughts)


def reply_without_ids(reply: Message) -> Hashable:
    """A reply's text and calls. OpenClaw gives a call a new id unless its own looks like OpenAI's."""
    return reply.text.strip(), *(part_identity(call.model_copy(update={"id": ""})) for call in reply.tool_calls)


def part_identity(part: Part) -> Hashable:
    if part.type == "tool_call":
        try:
            return part.id, part.name, _sorted_json(loads(part.arguments))
        except ValueError:
            return part.id, part.name, part.arguments
    return part.url if part.type == "image" else _sorted_json(part.model_dump())


_sorted_json = json.JSONEncoder(sort_keys=True).encode
