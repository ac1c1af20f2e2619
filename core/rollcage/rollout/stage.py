"""One step of a rollout, with its deadline, its timing and the blame for whatever goes wrong in it."""

import asyncio
import time
from types import TracebackType

from rollcage.errors import Halted, RollcageError, RolloutError, describe, foreign_traceback
from rollcage.records import Failure, Phase, Trace

_LONGEST_TEXT = 20_000


class Stage:
    """Any failure leaves as a `RolloutError`, and the first is recorded on the trace."""

    def __init__(self, trace: Trace, phase: Phase, blame: type[RolloutError], deadline: float | None = None) -> None:
        self._trace = trace
        self._phase: Phase = phase
        self._blame = blame
        self._deadline = deadline
        self._timeout = asyncio.timeout(deadline) if deadline else None

    async def __aenter__(self) -> None:
        self._began = time.monotonic()
        if self._timeout:
            await self._timeout.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._trace.spend(self._phase, time.monotonic() - self._began)
        try:
            if self._timeout:
                await self._timeout.__aexit__(kind, error, frames)
        except TimeoutError:
            error = self._blame(f"{self._phase} took more than {self._deadline:g} s (deadlines.{self._phase})")
        if isinstance(error, Exception) and not isinstance(error, Halted):
            blamed = blame(error, self._blame)
            self._trace.error = self._trace.error or failure(blamed, self._phase)
            raise blamed


def blame(error: Exception, default: type[RolloutError], culprit: str = "") -> RolloutError:
    if isinstance(error, RolloutError):
        return error
    blamed = default(f"{culprit}: {describe(error)}" if culprit else describe(error))
    blamed.__cause__ = error
    return blamed


def failure(error: RolloutError, phase: Phase) -> Failure:
    cause = error.__cause__
    frames = foreign_traceback(cause)[-_LONGEST_TEXT:] if cause and not isinstance(cause, RollcageError) else None
    message = str(error)[:_LONGEST_TEXT]
    return Failure(kind=error.kind, phase=phase, message=message, traceback=frames, fatal=error.fatal)
