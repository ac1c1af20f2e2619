"""Calling users' code without stalling the event loop, and finishing work that a cancellation must not cut short."""

import asyncio
import contextlib
import contextvars
import inspect
import queue
import resource
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_KEPT_THREADS = 64


class Thread:
    """Runs functions one after another. It is a daemon, so one that never returns cannot hold up the exit."""

    def __init__(self, on_idle: Callable[["Thread"], None] | None = None) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = queue.SimpleQueue()
        self._on_idle = on_idle
        threading.Thread(target=self._serve, name="rollcage", daemon=True).start()

    async def run(self, function: Callable[[], T]) -> T:
        future: asyncio.Future[tuple[T, BaseException | None]] = asyncio.get_running_loop().create_future()
        self._jobs.put((partial(contextvars.copy_context().run, function), future))
        value, error = await future
        if error:
            raise error
        return value

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            function, future = job
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = function(), None
            except BaseException as error:
                outcome = None, error
            if self._on_idle:
                self._on_idle(self)
            with contextlib.suppress(RuntimeError):  # the loop closed while the function ran
                future.get_loop().call_soon_threadsafe(_deliver, future, outcome)


def _deliver(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.done():
        future.set_result(outcome)


# The pool has no upper bound: with one, a few slow tools would make every other rollout queue behind them.
_idle: list[Thread] = []


def _rest(thread: Thread) -> None:
    if len(_idle) < _KEPT_THREADS:
        _idle.append(thread)
    else:
        thread.close()


async def in_thread(function: Callable[[], T]) -> T:
    try:
        thread = _idle.pop()
    except IndexError:
        thread = Thread(_rest)
    return await thread.run(function)


async def call(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call a user's function, sync or async. Whatever it raises arrives as an `Exception`."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        result = await in_thread(partial(function, **arguments))
        return await result if inspect.isawaitable(result) else result
    except (Exception, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # sys.exit(), pytest.fail(), or a cancellation that is not ours
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise RuntimeError(f"it raised {error!r}") from error


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await `work` to its end. A cancellation that arrives meanwhile takes effect afterwards."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from (None if task.cancelled() else task.exception())
    return task.result()


def raise_open_files_limit() -> None:
    """Each call in flight holds a socket, and the usual soft limit is 256 or 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
