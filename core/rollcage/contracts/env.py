"""An env is the control flow among the agents of an episode."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from rollcage.contracts.backend import Backend
from rollcage.records import Message, Trace
from rollcage.tasks.task import Task


class Rollout(Protocol):
    @property
    def trace(self) -> Trace: ...

    async def send(self, prompt: str | Sequence[Message]) -> str | None:
        """Give the agent a user's turn. Returns its reply, or None once it has met a limit or a stop condition."""


class Agent(Protocol):
    def start(self, task: Task) -> AbstractAsyncContextManager[Rollout]:
        """Set the task up, and score it on leaving. A failure is put on the trace and raised as `RolloutError`."""

    async def run(self, task: Task) -> Trace:
        """Start the task and send its prompt. A failure is on the trace only."""


class Agents(Protocol):
    def __getitem__(self, name: str) -> Agent:
        """An agent whose traces carry this name."""


class Env(Backend, ABC):
    @abstractmethod
    async def run(self, task: Task, agents: Agents) -> Trace:
        """Play one episode, and return the trace whose reward or error is the episode's. All traces are kept."""
