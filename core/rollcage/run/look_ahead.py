"""Beginning episodes before they have a slot, so that their sandboxes and agents are ready when one comes free."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from functools import partial

from rollcage.config.schema import RunSettings
from rollcage.rollout.admission import Admission, admission
from rollcage.run.slots import Share

MOST_BY_DEFAULT = 4

Release = Callable[[], None]


class LookAhead:
    """The queue for a run's slots. A few of the episodes in it have already begun."""

    def __init__(self, slots: Share, episodes: asyncio.TaskGroup, settings: RunSettings, in_batch: bool) -> None:
        """By default a run that plays one episode at a time, or shares its slots with others, begins none ahead."""
        usual = 0 if in_batch or settings.concurrency == 1 else min(settings.concurrency, MOST_BY_DEFAULT)
        self.count = usual if settings.look_ahead is None else settings.look_ahead
        self._is_chosen = settings.look_ahead is not None
        self._slots = slots
        self._episodes = episodes
        self._room = asyncio.Semaphore(self.count)
        self._last: asyncio.Task[None] | None = None

    async def drain(self) -> None:
        """Wait until every episode that has begun has its slot."""
        if self._last:
            await asyncio.shield(self._last)
            self._last = None

    async def wait_for_room(self, ahead: bool) -> None:
        """Wait until another episode may begin: `ahead` of its slot, or else in one, which this takes."""
        if ahead:
            await self._room.acquire()
            return
        if self._last:
            await self.drain()
        await self._slots.acquire()

    def begin(self, ahead: bool, play: Callable[[Release], Coroutine[None, None, None]]) -> None:
        """`play` is handed what gives its slot back, even if it ends before it has one."""
        if not ahead:
            self._episodes.create_task(play(self._slots.release))
            return
        granted = self._last = self._episodes.create_task(self._take_slot(self._last))

        context = copy_context()
        context.run(admission.set, Admission(granted, self._is_chosen))
        self._episodes.create_task(play(partial(granted.add_done_callback, self._give_back)), context=context)

    def _give_back(self, granted: asyncio.Task[None]) -> None:
        if not granted.cancelled():
            self._slots.release()

    async def _take_slot(self, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.shield(earlier)
        await self._slots.acquire()
        self._room.release()
