"""One runtime's boxes in one run: each is made, given its guest, handed out as a `Sandbox`, and destroyed."""

import asyncio
import itertools
import logging
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rollcage.concurrency import uninterrupted
from rollcage.config.backends import build
from rollcage.contracts import Box, Kit, Packed, Runtime
from rollcage.errors import SandboxError, UsageError, describe
from rollcage.sandbox import sandbox as api
from rollcage.sandbox.ledger import Claim
from rollcage.sandbox.link import Link, NoGuest, guest_command
from rollcage.sandbox.proxy import Proxy
from rollcage.tasks.spec import SandboxSpec

log = logging.getLogger(__name__)

T = TypeVar("T")

CREATE_SECONDS = 600
TEARDOWN_SECONDS = 120

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class Berth(NamedTuple):
    sandbox: api.Sandbox
    end_setup: Callable[[], None]
    """Puts the agent's network policy in force."""
    kit: Packed | None


class Fleet:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._numbers = itertools.count(1)
        self._shared: dict[Hashable, asyncio.Task[Any]] = {}
        self._claim: Claim | None = None
        self._undestroyed: set[str] = set()
        self._without_python: set[Hashable] = set()
        self._host_link: Link | None = None
        self._linking = asyncio.Lock()

    @asynccontextmanager
    async def open(self, spec: SandboxSpec, kit: Kit | None = None) -> AsyncIterator[Berth]:
        stack = AsyncExitStack()
        try:
            yield await self._provision(spec, kit, stack)
        finally:
            await uninterrupted(stack.aclose())

    async def close(self) -> None:
        for task in self._shared.values():
            task.cancel()
        await asyncio.gather(*self._shared.values(), return_exceptions=True)
        if self._host_link:
            await self._host_link.close()
        if self._claim:
            await self._tear_down("the runtime", self.runtime.close)
            await self._claim.release(clean=not self._undestroyed)

    async def _provision(self, spec: SandboxSpec, kit: Kit | None, stack: AsyncExitStack) -> Berth:
        await self._once("start", self._start)
        image = spec.image, spec.dockerfile
        await self._once(image, lambda: self.runtime.prepare(spec))
        packed = await self._pack(kit, kit, spec) if kit else None
        name, box, link = await self._boot_with_any_python(spec, packed.mounts if packed else {}, stack)
        workdir, user = posixpath.join(box.workdir, spec.workdir or "").rstrip("/") or "/", spec.user or box.user
        users = "users" in self.runtime.capabilities
        sandbox = api.Sandbox(link, name, workdir, user, {**box.env, **spec.env}, users=users)
        stack.callback(api.close, sandbox)
        try:
            with link.open("enter", path=workdir, user=user) as stream:
                await stream.outcome()
        except (OSError, ValueError) as error:
            raise SandboxError(f"cannot prepare the work folder: {error}") from None
        policy = spec.network or "none"
        proxy = Proxy(spec.setup_network or policy)
        if policy != "open" and (policy != "none" or spec.setup_network not in (None, "none")):
            address = f"http://127.0.0.1:{await api.listen(sandbox, proxy.serve)}"
            sandbox.env |= dict.fromkeys(_PROXY_VARIABLES, address)
            sandbox.env |= dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1")
        return Berth(sandbox, lambda: proxy.switch(policy), packed)

    async def _start(self) -> None:
        self._claim = Claim(self.runtime)
        await self.runtime.start()

    async def _once(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Work that rollouts share. It outlasts the one that began it, and a failure is not tried again."""
        if key not in self._shared:
            self._shared[key] = asyncio.create_task(work())
        task = self._shared[key]
        if not task.done():
            await asyncio.wait([task])
        if error := task.exception():
            raise SandboxError(describe(error))
        result: T = task.result()
        return result

    async def _boot_with_any_python(
        self, spec: SandboxSpec, mounts: Mapping[str, Path], stack: AsyncExitStack
    ) -> tuple[str, Box, Link]:
        image, complaint = (spec.image, spec.dockerfile), "it has none"
        if image not in self._without_python:
            try:
                return await self._boot(spec, mounts, None, stack)
            except NoGuest as error:
                complaint = str(error)
                await uninterrupted(stack.aclose())
        try:
            python = await self._python_kit(spec)
            booted = await self._boot(spec, {**mounts, **python.mounts}, python.argv, stack)
        except SandboxError as error:
            raise SandboxError(f"Python did not start in the sandbox ({complaint}), nor did a kit's: {error}") from None
        self._without_python.add(image)
        return booted

    async def _python_kit(self, spec: SandboxSpec) -> Packed:
        if "mounts" not in self.runtime.capabilities:
            raise SandboxError("this runtime cannot mount one")
        try:
            kit = build(Kit, "python", {}, "kit")
        except UsageError as error:
            raise SandboxError(str(error)) from None
        return await self._pack("python", kit, spec)

    async def _pack(self, key: Hashable, kit: Kit, spec: SandboxSpec) -> Packed:
        architecture = await self.runtime.architecture(spec)
        return await self._once((key, architecture), lambda: kit.pack(architecture))

    async def _boot(
        self, spec: SandboxSpec, mounts: Mapping[str, Path], python: Sequence[str] | None, stack: AsyncExitStack
    ) -> tuple[str, Box, Link]:
        assert self._claim
        # The name is chosen here, so the box can be destroyed whatever becomes of the reply to its creation.
        name = f"{self._claim.label}{next(self._numbers)}"
        self._undestroyed.add(name)
        stack.push_async_callback(self._destroy, name)
        box = await uninterrupted(_within(CREATE_SECONDS, self.runtime.create(name, spec, mounts)))
        python = python or [box.python]
        if "isolation" in self.runtime.capabilities:
            return name, box, await self._connect(name, python, stack)
        # Boxes that are only folders of this machine share one guest, which spares each the start of a Python.
        async with self._linking:
            if not self._host_link or self._host_link.failure:
                async with AsyncExitStack() as attempt:
                    if self._host_link:
                        await uninterrupted(self._host_link.close())
                    self._host_link = await self._connect(name, python, attempt)
                    attempt.pop_all()
        stack.push_async_callback(self._tear_down, name, partial(_release, self._host_link, name))
        return name, box, self._host_link

    async def _connect(self, name: str, python: Sequence[str], stack: AsyncExitStack) -> Link:
        async def spawn() -> Link:
            link = Link(await _within(CREATE_SECONDS, self.runtime.spawn(name, guest_command(python))))
            stack.push_async_callback(self._tear_down, name, link.close)
            return link

        link = await uninterrupted(spawn())
        await _within(CREATE_SECONDS, link.connect())
        return link

    async def _destroy(self, name: str) -> None:
        if await self._tear_down(name, lambda: self.runtime.destroy(name)):
            self._undestroyed.discard(name)

    async def _tear_down(self, what: str, action: Callable[[], Awaitable[None]]) -> bool:
        """A failure here is reported, but does not undo a score."""
        try:
            await _within(TEARDOWN_SECONDS, action())
        except Exception as error:
            log.warning(
                "Removing %s failed: %s. If it is still there after the run: rollcage gc", what, describe(error)
            )
            return False
        return True


async def _release(link: Link, name: str) -> None:
    if not link.failure:
        with link.open("release", mark=f"{name}/") as stream:
            await stream.outcome()


async def _within(seconds: float, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise SandboxError(f"the runtime gave no answer within {seconds:g} s") from None
