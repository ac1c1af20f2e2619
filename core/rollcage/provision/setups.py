"""Snapshots of sandboxes that a task has set up, from which its other rollouts start. They die with the run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from rollcage.concurrency import uninterrupted

MOST_IDLE = 32  # snapshots that are kept while no rollout uses them
MOST_IDLE_BYTES = 20 << 30
MOST_TASKS = 1000  # of which it is remembered that they cannot have a snapshot


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's disk as its task's set-up left it."""

    reference: str
    """The runtime's own."""
    size: int
    """In bytes, or 0 if that is not known."""
    changes: Mapping[str, object]
    """What else set-up did to the sandbox, for the rollout to do again."""
    proxy_port: int = 0
    """A copy's proxy takes the same one, since set-up may have written it in a file or a variable."""


@dataclass
class Setup:
    """One task's set-up on one runtime. Its first rollout runs it, and settles whether the others have to."""

    snapshot: Snapshot | None = None
    obstacle: str | None = None
    """Why it can have no snapshot. With neither, the first rollout failed."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    users: int = 0
    spoiled: bool = False
    """Whether no sandbox could be made from the snapshot, so that a new one is to be taken."""


class Setups:
    """The set-ups of one runtime's tasks, in the order of their last use."""

    def __init__(self, delete: Callable[[str], Awaitable[None]]) -> None:
        self._delete = delete
        self._by_task: dict[Hashable, Setup] = {}

    @asynccontextmanager
    async def using(self, task: Hashable) -> AsyncIterator[Setup]:
        """The task's set-up, once it is settled. The first caller gets it unsettled, and the others wait for that one.

        Its snapshot lasts at least as long as the block.
        """
        known = self._by_task.pop(task, None)
        setup = self._by_task[task] = known if known and not known.spoiled else Setup()
        is_first = setup is not known
        setup.users += 1
        try:
            if not is_first:
                await setup.settled.wait()
            yield setup
        finally:
            setup.users -= 1
            if is_first and not setup.settled.is_set():
                setup.spoiled = True
                setup.settled.set()
            if setup.spoiled and self._by_task.get(task) is setup:
                del self._by_task[task]
            unwanted = [setup] if setup.spoiled and not setup.users else []
            await self._delete_all(unwanted + self._take_excess())

    async def close(self) -> None:
        setups, self._by_task = list(self._by_task.values()), {}
        await self._delete_all(setups)

    def _take_excess(self) -> list[Setup]:
        excess, count, size = [], 0, 0
        for age, (task, setup) in enumerate(reversed(list(self._by_task.items()))):
            if setup.users:
                continue
            if setup.snapshot:
                count += 1
                size += setup.snapshot.size
            if age >= MOST_TASKS or (setup.snapshot and (count > MOST_IDLE or size > MOST_IDLE_BYTES)):
                excess.append(self._by_task.pop(task))
        return excess

    async def _delete_all(self, setups: list[Setup]) -> None:
        deletions = [self._delete(setup.snapshot.reference) for setup in setups if setup.snapshot]
        if deletions:
            await uninterrupted(asyncio.gather(*deletions))
