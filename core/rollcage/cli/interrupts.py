"""Running a command's work so that Ctrl-C stops it cleanly, and a second one at once."""

import asyncio
import contextlib
import gc
import itertools
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def run_interruptibly(work: Coroutine[Any, Any, T], display: Coroutine[Any, Any, None]) -> T:
    """Run `work` in a new event loop, with `display` beside it. Raises `CancelledError` after SIGINT or SIGTERM."""
    results: list[T] = []

    async def main() -> None:
        # Python 3.11 takes the `repr` of the main task's result, which for a run reads every episode.
        results.append(await _supervise(work, display))

    with _collecting_seldom():
        asyncio.run(main())
    return results[0]


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """By default the collector would walk every rollout in flight several times in its life, and find nothing."""
    before = gc.get_threshold()
    gc.set_threshold(50_000, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


async def _supervise(work: Coroutine[Any, Any, T], display: Coroutine[Any, Any, None]) -> T:
    running = asyncio.create_task(work)
    showing = asyncio.create_task(display)

    def stop() -> None:
        print("\nStopping. Interrupt again to quit at once.", file=sys.stderr)
        running.cancel()

    def interrupt(*_: object) -> None:
        """Not the loop's own kind of handler, which would never run while a user's code blocks the loop."""
        if next(interrupts):
            os._exit(130)  # every finished episode is already on disk
        running.get_loop().call_soon_threadsafe(stop)

    interrupts = itertools.count()
    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return await running
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        showing.cancel()
        await asyncio.wait([showing])
