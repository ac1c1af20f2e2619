"""A harness is the program that the model runs in."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from rollcage.contracts.backend import Backend
from rollcage.records import Message, Reply, Request, ToolCall, ToolSpec

if TYPE_CHECKING:
    from rollcage.sandbox.sandbox import Sandbox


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
    sandbox: "Sandbox | None"


class Conversation(Protocol):
    async def send(self, messages: Sequence[Message]) -> None:
        """Take a user's turn, and return when the agent has answered it. The gateway has the answer."""


class Harness(Backend, ABC):
    needs_sandbox: ClassVar[bool] = False

    def tools(self) -> Sequence[Callable[..., Any]]:
        """Functions of its own, to be offered before the task's."""
        return ()

    @abstractmethod
    def open(self, seat: Seat) -> AbstractAsyncContextManager[Conversation]: ...
