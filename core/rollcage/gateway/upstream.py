"""What all rollouts share about a model: retries, the back-off, the run's budget, and the decision to give up."""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from rollcage.contracts import Price, Provider
from rollcage.errors import Halted, ProviderError, describe
from rollcage.gateway.meter import Meter
from rollcage.gateway.secrets import Redactor
from rollcage.records import Reply, Request, Usage

log = logging.getLogger(__name__)

FIRST_WAIT = {"rate_limit": 2.0, "server": 0.5, "unreachable": 0.5}  # seconds; the faults that are retried
LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 600.0
# Before giving up on a model that has never answered: tries at connecting, and calls that were refused or failed.
COLD_TRIES = 3
COLD_FAILURES = 20

_random = random.SystemRandom()  # drawing from the global generator would disturb users' seeded tasks


class Upstream:
    def __init__(self, provider: Provider, meter: Meter, redact: Redactor) -> None:
        self.provider = provider
        self.redact = redact
        self.meter = meter
        self._answers = 0
        self._failures: Counter[str] = Counter()
        self._first_wave: set[object] = set()
        """Calls from before the first failure. A failure is quicker than an answer, so these are waited for."""
        self._warned = False
        self._quiet_until = 0.0

    async def complete(self, request: Request, wait: Callable[[float, float], Awaitable[None]]) -> tuple[Reply, Usage]:
        """Call the model until it answers or the tries run out. `wait` sleeps, and is told what a failed try took."""
        call = object()
        if not self._failures:
            self._first_wave.add(call)
        try:
            reply = await self._persist(request, wait, call)
        finally:
            self._first_wave.discard(call)
        usage = _priced(reply.usage or _estimate(request, reply), self.provider.config.price)
        self._answers += 1
        self.meter.add(usage)
        return reply, usage

    async def _persist(self, request: Request, wait: Callable[[float, float], Awaitable[None]], call: object) -> Reply:
        answers, tries = self._answers, 0
        while True:
            while (quiet := self._quiet_until - time.monotonic()) > 0:
                await wait(quiet + _random.uniform(0, min(quiet, 4) / 4), 0)
            if reason := self.meter.exhausted:
                raise Halted(reason)
            began = time.monotonic()
            try:
                return await self._try(request)
            except ProviderError as error:
                tries += 1
                error.args = (self.redact(str(error)),)
                if (delay := self._delay(error, tries)) is None:
                    self._first_wave.discard(call)
                    self._give_up(error, tries, alone=answers == self._answers)
                    raise
                if error.fault == "rate_limit":
                    self._quiet_until, delay = max(self._quiet_until, time.monotonic() + delay), 0
            await wait(delay, time.monotonic() - began)

    async def _try(self, request: Request) -> Reply:
        seconds = self.provider.config.timeout
        try:
            async with asyncio.timeout(seconds):
                return await self.provider.complete(request)
        except ProviderError:
            raise
        except TimeoutError:
            raise ProviderError(f"no reply within {seconds:g} s (model.timeout)") from None
        except Exception as error:
            raise ProviderError(describe(error), "request") from error

    def _delay(self, error: ProviderError, tries: int) -> float | None:
        """How long to wait before the next try, or None if there is to be none."""
        if error.fault not in FIRST_WAIT or tries > self.provider.config.retries:
            return None
        if error.fault == "unreachable" and not self._answers and tries >= COLD_TRIES:
            return None
        if error.retry_after is not None:
            return error.retry_after if error.retry_after <= LONGEST_RETRY_AFTER else None
        return min(FIRST_WAIT[error.fault] * 2.0 ** (tries - 1), LONGEST_BACKOFF) * _random.uniform(0.5, 1)

    def _give_up(self, error: ProviderError, tries: int, *, alone: bool) -> None:
        """`alone` says that no other call was answered while this one was being tried."""
        if tries > 1:
            error.args = (f"{error} (after {tries} tries)",)
        if error.fault == "context":
            if not (self._answers or self._warned):
                log.warning("A prompt did not fit the model's context, so its episode ends there: %s", error)
            self._warned = True
            return
        self._failures[error.fault] += 1
        hopeless = self._failures["refused"] >= COLD_TRIES or self._failures.total() >= COLD_FAILURES
        error.fatal = (
            error.fault == "account"
            or (error.fault == "unreachable" and alone)
            or (hopeless and not self._answers and not self._first_wave)
            or (error.fault == "rate_limit" and (error.retry_after or 0) > LONGEST_RETRY_AFTER)
        )


def _estimate(request: Request, reply: Reply) -> Usage:
    """Without a count, a limit on tokens would never bind."""
    request.notes.append("the provider reported no usage, so tokens are estimated at four characters each")
    read = sum(message.characters for message in request.messages)
    return Usage(input_tokens=read // 4 + 1, output_tokens=reply.message.characters // 4 + 1)


def _priced(usage: Usage, price: Price | None) -> Usage:
    if price is None:
        return usage
    dollars = (
        (usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * price.input
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return usage.model_copy(update={"cost": dollars / 1e6})
