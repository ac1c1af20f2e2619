"""An env is the control flow among the agents of an episode."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from rollcage.contracts.backend import Backend
from rollcage.contracts.harness import Tools
from rollcage.records import Message, Reply, Request, Trace
from rollcage.tasks.schema_tool import SchemaTool
from rollcage.tasks.spec import SandboxSpec
from rollcage.tasks.task import Task

if TYPE_CHECKING:
    from rollcage.sandbox.sandbox import Sandbox


class GrowingTools(Tools, Protocol):
    """A rollout's tools, to which its task's `setup` and its env can add."""

    def add(self, tool: Callable[..., Any] | SchemaTool) -> None:
        """Raises `ToolServerError` once an agent in a sandbox has been given the list."""


class Rollout(Protocol):
    """One agent's attempt at a task, set up and waiting for the user's turns."""

    @property
    def trace(self) -> Trace: ...

    @property
    def sandbox(self) -> "Sandbox | None": ...

    @property
    def tools(self) -> GrowingTools: ...

    @property
    def model(self) -> str:
        """The model's name, without its provider."""

    @property
    def harness_name(self) -> str: ...

    @property
    def number(self) -> int:
        """Which of its task's episodes this belongs to, from 0."""

    async def send(self, prompt: str | Sequence[Message], *, seconds: float | None = None) -> str | None:
        """Give the agent a user's turn. Returns its reply, or None once it has met a limit or a stop condition.

        `seconds` is a further limit, on this turn.
        """

    async def turn(self, request: Request) -> Reply:
        """One call to this agent's model, past its harness. It is limited and recorded like any other.

        Raises `Stopped` at a limit, and `ProviderError`. If the latest call failed, so does the rollout.
        """

    async def drive(self, work: Callable[[], Awaitable[object]], *, seconds: float | None = None) -> None:
        """Like `send`, with the env's own loop of `turn`s in place of the harness. It runs on the agent's clock.

        At a limit, `work` is ended and `trace.stop_reason` is set.
        """

    def grader(self, changes: SandboxSpec | None = None) -> AbstractAsyncContextManager["Sandbox"]:
        """Between turns: the sandbox that rewards would get now, if the fields set in `changes` were the task's."""


class Agent(Protocol):
    """One named agent of an episode.

    A judge is not scored, nor is a plain `Task`. With `beside`, an agent shares that rollout's sandbox.
    """

    def start(self, task: Task, *, beside: Rollout | None = None) -> AbstractAsyncContextManager[Rollout]:
        """Set the task up, and score it on leaving. A failure is put on the trace and raised as `RolloutError`."""

    async def run(self, task: Task, *, beside: Rollout | None = None) -> Trace:
        """Start a copy of the task, and send its prompt. A failure is on the trace only."""


class Agents(Protocol):
    """An episode's agents, by name."""

    def __getitem__(self, name: str) -> Agent:
        """`agent` is the one that the config's top level describes, and any other is `[agents.NAME]`."""

    def __contains__(self, name: str) -> bool:
        """Whether the config describes this agent. One that it does not describe has the main agent's model."""


class Env(Backend, ABC):
    """A backend that directs the agents of an episode.

    With the capability `rewards` it adds to `trace.rewards` itself, so a task needs none of its own. With
    `look_ahead` it does nothing before it starts the main agent, so an episode may begin before it has a slot.
    """

    agents: ClassVar[tuple[str, ...] | None] = None
    """The names that it uses beside `agent`, so that a misspelt table is refused. None if they vary."""

    def admit(self, task: Task) -> None:
        """Raise `UsageError` for a task that it cannot play."""

    def admit_harness(self, name: str, task: Task) -> None:
        """Raise `UsageError` if the main agent's harness, by this name, cannot play the task soundly."""

    def has_several_user_turns(self, task: Task) -> bool:
        """Whether it may `send` to the main agent more than once, so that a harness that cannot is refused."""
        return False

    @abstractmethod
    async def run(self, task: Task, agents: Agents) -> Trace:
        """Play one episode, and return the trace whose reward or error is the episode's. All traces are kept."""
