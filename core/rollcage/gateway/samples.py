"""Giving a model its own turns back whole, where the agent speaks another dialect and could not hold all of them."""

from collections.abc import Hashable, Iterator, Sequence

from rollcage.gateway.graph import part_identity
from rollcage.records import Message


class Samples:
    def __init__(self) -> None:
        self._by_looks: dict[Hashable, Message] = {}

    def keep(self, prompt: Sequence[Message], sample: Message) -> None:
        self._by_looks[_looks(sample, sum(message.role == "assistant" for message in prompt))] = sample

    def restore(self, messages: Sequence[Message]) -> Iterator[Message]:
        """An echo gets back its reasoning, its signatures and the provider's own fields."""
        position = 0
        for message in messages:
            if message.role == "assistant":
                message = self._by_looks.get(_looks(message, position), message)
                position += 1
            yield message


def _looks(message: Message, position: int) -> Hashable:
    """What every dialect carries. Calls have ids of their own, while the same words may be said at several turns."""
    return message.text.strip(), tuple(map(part_identity, message.tool_calls)) or position
