"""A harness is the program that the model runs in."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from rollcage.contracts.backend import Backend
from rollcage.records import Message, Reply, Request, ToolCall, ToolSpec


class Tools(Protocol):
    specs: list[ToolSpec]

    async def call(self, call: ToolCall) -> Message:
        """The tool's answer. An unknown name, bad arguments or an exception in the tool is an answer too."""


@dataclass(frozen=True, slots=True)
class Seat:
    """All that a harness gets for a rollout. The task is not here, so its answer cannot leak to the agent."""

    system_prompt: str | None
    turn: Callable[[Request], Awaitable[Reply]]
    """The gateway. Raises `Stopped` at a limit and `ProviderError` on failure; a harness may let both through."""
    tools: Tools


class Conversation(Protocol):
    async def send(self, messages: Sequence[Message]) -> None:
        """Take a user's turn, and return when the agent has answered it. The gateway has the answer."""


class Harness(Backend, ABC):
    @abstractmethod
    def open(self, seat: Seat) -> AbstractAsyncContextManager[Conversation]: ...
