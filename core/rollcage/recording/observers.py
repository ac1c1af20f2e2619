"""Running observers so that a slow or failing one harms no rollout."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from rollcage.contracts import Observer, Redactor
from rollcage.errors import describe
from rollcage.events import Event, TurnBegan, TurnEnded, decode, encode
from rollcage.threads import Thread

log = logging.getLogger(__name__)

MAX_BACKLOG = 64 << 20  # bytes of events that an observer has not taken yet
PATIENCE = 10  # seconds for each of starting, catching up at the end, and closing


class ObserverThread:
    """An observer on a thread of its own. It gets copies of the events, with no secret in them."""

    def __init__(self, name: str, observer: Observer, redact: Redactor) -> None:
        self._name = name
        self._observer = observer
        self._redact = redact
        self._thread = Thread()
        self._sent = 0
        self._taken = 0  # each of the two counts has one writer, so they need no lock
        self._closed = False
        self._warned: set[str] = set()

    async def start(self) -> bool:
        return await self._briefly("could not start, so it gets no events", self._observer.start)

    def send(self, event: Event) -> None:
        if self._sent - self._taken > MAX_BACKLOG:
            self._warn("is too slow, so it misses events", f"it is {MAX_BACKLOG >> 20} MiB behind")
            return
        if isinstance(event, TurnBegan | TurnEnded):
            event = replace(event, nodes=list(event.nodes))  # a plain list is encoded node by node, with no `Repeat`
        try:
            line = encode(event)
        except ValueError as error:
            self._warn("misses an event", describe(error))
            return
        self._sent += len(line)
        self._thread.post(partial(self._deliver, line))

    async def close(self) -> None:
        await self._briefly("did not catch up", partial(self._thread.run, lambda: None))
        self._closed = True
        self._thread.close()
        await self._briefly("could not close", self._observer.close)

    def _deliver(self, line: bytes) -> None:
        self._taken += len(line)
        try:
            if not self._closed:
                self._observer.observe(decode(self._redact(line)))
        except BaseException as error:  # even sys.exit(), which would end the thread
            self._warn("failed", describe(error))

    async def _briefly(self, trouble: str, action: Callable[[], Awaitable[None]]) -> bool:
        try:
            await asyncio.wait_for(action(), PATIENCE)
        except Exception as error:
            self._warn(trouble, f"{PATIENCE} s have passed" if isinstance(error, TimeoutError) else describe(error))
            return False
        return True

    def _warn(self, trouble: str, cause: str) -> None:
        if trouble not in self._warned:
            self._warned.add(trouble)
            log.warning("The observer %s %s: %s", self._name, trouble, self._redact(cause))
