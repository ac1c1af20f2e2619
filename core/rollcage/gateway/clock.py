"""The agent's clock, which stands still while the agent waits through no fault of its own."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Clock:
    def __init__(self, limit: float | None) -> None:
        self.expired = False
        self._left = limit or math.inf
        self._timeout: asyncio.Timeout | None = None
        self._since: float | None = None
        self._pauses = 0
        self._interrupted = False

    @asynccontextmanager
    async def running(self, seconds: float | None = None) -> AsyncIterator[None]:
        """When its time or these seconds are up, the block is cancelled and left quietly, and `expired` is set."""
        withheld = max(0, self._left - seconds) if seconds else 0
        self._left = min(self._left, seconds or math.inf)
        self._interrupted = False
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                self._timeout = timeout
                self._settle()
                try:
                    yield
                finally:
                    self._timeout = None
                    self._settle()
                    self._left += withheld
        except TimeoutError:
            if not timeout.expired():
                raise
        self.expired = timeout.expired() and not self._interrupted

    def interrupt(self) -> None:
        """Cancel the block now, though time is not up."""
        if self._timeout and not self._timeout.expired():
            self._interrupted = True
            self._timeout.reschedule(0)

    def refund(self, seconds: float) -> None:
        self._left += seconds
        self._settle()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._settle()
        try:
            yield
        finally:
            self._pauses -= 1
            self._settle()

    def _settle(self) -> None:
        """Charge the time that has run, then start or stop to match the present state."""
        if self._left == math.inf:
            self._since = None
            return
        now = time.monotonic()
        if self._since is not None:
            self._left -= now - self._since
        self._since = now if self._timeout and not self._pauses else None
        if self._timeout and not self._timeout.expired() and not self._interrupted:
            self._timeout.reschedule(None if self._pauses else asyncio.get_running_loop().time() + self._left)
