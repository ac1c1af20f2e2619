"""Making one box and starting its guest. Whatever is acquired is released by the stack that is handed in."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from rollcage.concurrency import uninterrupted
from rollcage.contracts import Box, Pipe, Runtime
from rollcage.deadlines import Deadline
from rollcage.errors import Blame, SandboxError, describe
from rollcage.provision.ledger import LedgerEntry
from rollcage.provision.snapshots import Keep, Project, Snapshots
from rollcage.sandbox import strays
from rollcage.sandbox.link import Link, guest_command
from rollcage.sandbox.reconnect import ReconnectingPipe, relay_command
from rollcage.tasks.spec import SandboxSpec
from rollcage.threads import in_thread

log = logging.getLogger(__name__)

T = TypeVar("T")

Spawn = Callable[[Sequence[str]], Awaitable[Pipe]]

CREATE_SECONDS = 600
READY_SECONDS = 3600
TEARDOWN_SECONDS = 120


def capabilities_of(runtime: Runtime) -> set[str]:
    return {*runtime.capabilities, *runtime.inherited_capabilities}


class BoxLauncher:
    """The maker and remover of one runtime's boxes. It names each so that the run's reaper can find it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._can = capabilities_of(runtime)
        self._lease_seconds: float = getattr(runtime.config, "lease_seconds", 600)
        self._numbers = itertools.count(1)
        self._entry: LedgerEntry | None = None
        self._undestroyed: set[str] = set()
        self._host_link: Link | None = None
        self._sharing: set[str] = set()
        """The boxes that `_host_link` serves."""
        self._linking = asyncio.Lock()
        self._snapshots = Snapshots(runtime)

    async def start(self) -> None:
        self._entry = self._entry or LedgerEntry(self._runtime)
        await self._runtime.start()

    async def close(self) -> None:
        if self._host_link:
            await self._host_link.close()
        if self._entry:
            await _tear_down("the runtime", self._runtime.close)
            await self._entry.release(clean=not self._undestroyed)

    async def launch(
        self,
        spec: SandboxSpec,
        mounts: Mapping[str, Path],
        python: Sequence[str] | None,
        stack: AsyncExitStack,
        setup: str | None = None,
    ) -> tuple[str, Box, Link]:
        """A box with its guest running: its name, its settings and the link.

        `python` replaces the image's own. `setup` is a snapshot from `save_setup`, for the box to start from.
        """
        runtime = self._runtime
        if setup:
            name, box = await self._scheduled(lambda name: runtime.restore_setup(name, spec, mounts, setup), stack)
        else:
            name, box = await self.create(spec, mounts, stack)
        python = python or [box.python]
        if "ready" in self._can:
            box = await runtime.apply_image(name, spec, box)
        # Once a shared guest has been killed, each box gets its own, so that no agent can end another's again.
        if "one_guest" not in self._can or (self._host_link and self._host_link.failure):
            link = await self.connect(name, name, python, stack)
        else:
            link = await self._shared_link(name, python)
            self._sharing.add(name)
            stack.callback(self._sharing.discard, name)
        if not self._can & {"isolation", "reconnect"}:  # its processes would outlive it, on this machine
            stack.push_async_callback(_tear_down, name, partial(_release, link, name))
        return name, box, link

    async def create(
        self, spec: SandboxSpec, mounts: Mapping[str, Path], stack: AsyncExitStack, project: Project | None = None
    ) -> tuple[str, Box]:
        """A box that has its kits, and its `project` if one is given. A snapshot spares sending those again."""
        runtime = self._runtime

        async def make(keep: Keep | None) -> tuple[str, Box]:
            if "ready" in self._can:  # an image may belong to a size, and `create` has no time for a build
                await runtime.prepare(spec)
            first = spec.model_copy(update={"network": "open"}) if project else spec
            name, box = await self._scheduled(lambda name: runtime.create(name, first, mounts), stack)
            if "upload" in self._can:
                await runtime.deliver(name, mounts)
            if project:
                await project.install(name)
            if keep:
                await keep(name)
            if first.network != spec.network:
                await runtime.restrict(name, spec.network or "none")
            return name, box

        async def restore(snapshot: str, stack: AsyncExitStack) -> tuple[str, Box]:
            return await self._scheduled(lambda name: runtime.restore(name, spec, snapshot), stack)

        if not (mounts and "snapshots" in self._can and runtime.snapshot_scope()):
            return await make(None)
        label = await self._snapshots.label(spec, mounts, project)
        return await self._snapshots.obtain(label, make, restore, stack)

    async def save_setup(self, name: str) -> tuple[str, int]:
        """A snapshot of a box's disk, and its size in bytes. The caller sees to `delete_setup`."""
        size = await within(CREATE_SECONDS, self._runtime.disk_used(name))
        snapshot = f"{name}-setup"
        self._undestroyed.add(snapshot)  # so that the reaper removes it if the caller is cancelled meanwhile
        try:
            reference = await uninterrupted(self._save(name, snapshot))
        except SandboxError:
            await self._destroy(snapshot)
            raise
        return reference, size or 0

    async def _save(self, name: str, snapshot: str) -> str:
        assert self._entry
        reference = await within(READY_SECONDS, self._runtime.save_setup(name, snapshot))
        if reference != snapshot:
            self._entry.note_snapshot(reference)
            self._undestroyed.remove(snapshot)
            self._undestroyed.add(reference)
        return reference

    async def delete_setup(self, reference: str) -> None:
        if await _tear_down(reference, partial(self._runtime.delete_setup, reference)):
            self._undestroyed.discard(reference)

    async def connect(self, name: str, guest_name: str, python: Sequence[str], stack: AsyncExitStack) -> Link:
        """Start a guest in a box. A box with `reconnect` may have several in turn, each under its own name."""
        spawn = self.reconnecting(partial(self._runtime.spawn, name), guest_name, python)
        return await start_guest(name, spawn, python, stack)

    def reconnecting(self, spawn: Spawn, guest_name: str, python: Sequence[str]) -> Spawn:
        """A `spawn` for a guest, whose pipe outlasts a dropped stream if the runtime has `reconnect`."""

        def attach(argv: Sequence[str]) -> Awaitable[Pipe]:
            return within(TEARDOWN_SECONDS, spawn(argv))

        async def spawn_behind_relay(guest: Sequence[str]) -> Pipe:
            return ReconnectingPipe(attach, relay_command(python, guest_name), guest, self._lease_seconds)

        return spawn_behind_relay if "reconnect" in self._can else spawn

    async def _shared_link(self, name: str, python: Sequence[str]) -> Link:
        """One guest for all boxes, which spares each the start of a Python."""
        async with self._linking:
            if not self._host_link:
                async with AsyncExitStack() as attempt:
                    self._host_link = await self.connect(name, name, python, attempt)
                    self._host_link.diagnose = self._diagnose_shared
                    attempt.pop_all()
        return self._host_link

    async def _diagnose_shared(self, symptom: str) -> tuple[str, Blame]:
        if len(self._sharing) == 1:
            return symptom, "agent"
        return f"{symptom} (with {len(self._sharing) - 1} others that shared its guest)", "infrastructure"

    async def _scheduled(self, make: Callable[[str], Awaitable[Box]], stack: AsyncExitStack) -> tuple[str, Box]:
        """Make a box once there is room for it, wait until it runs, and keep it leased."""
        runtime = self._runtime
        attempt = partial(self._attempt, make, stack)
        name, box = await (runtime.schedule(attempt) if "quota" in self._can else attempt())
        if "ready" in self._can:
            await within(READY_SECONDS, runtime.ready(name))
        if "leases" in self._can:
            stack.callback(asyncio.create_task(self._keep_leased(name)).cancel)
        return name, box

    async def _attempt(self, make: Callable[[str], Awaitable[Box]], stack: AsyncExitStack) -> tuple[str, Box]:
        assert self._entry
        # The name is chosen here, so the box can be destroyed whatever becomes of the reply to its creation.
        name = f"{self._entry.label}{next(self._numbers)}"
        self._undestroyed.add(name)
        removal = await stack.enter_async_context(AsyncExitStack())
        removal.push_async_callback(self._destroy, name)
        try:
            return name, await uninterrupted(within(CREATE_SECONDS, make(name)))
        except SandboxError:
            await uninterrupted(removal.aclose())  # a try whose reply was lost may hold a place that the next needs
            raise

    async def _keep_leased(self, name: str) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 3)
            try:
                await self._runtime.renew(name)
            except SandboxError as error:
                log.warning("The lease of %s was not renewed: %s", name, error)

    async def _destroy(self, name: str) -> None:
        if await _tear_down(name, lambda: self._runtime.destroy(name)):
            self._undestroyed.discard(name)


async def start_guest(name: str, spawn: Spawn, python: Sequence[str], stack: AsyncExitStack) -> Link:
    async def begin() -> Link:
        link = Link(await within(CREATE_SECONDS, spawn(guest_command(python))), python)
        stack.push_async_callback(_tear_down, name, link.close)
        return link

    link = await uninterrupted(begin())
    await within(CREATE_SECONDS, link.connect())
    return link


async def _release(link: Link, name: str) -> None:
    try:
        with link.open("release", mark=f"{name}/") as stream:
            await stream.outcome()
    except SandboxError:
        await in_thread(strays.kill, f"{name}/")


async def _tear_down(what: str, action: Callable[[], Awaitable[None]]) -> bool:
    """A failure here is reported, but does not undo a score."""
    try:
        await within(TEARDOWN_SECONDS, action())
    except Exception as error:
        log.warning("Removing %s failed: %s. If it is still there after the run: rollcage gc", what, describe(error))
        return False
    return True


async def within(seconds: float, work: Awaitable[T]) -> T:
    try:
        async with Deadline(seconds):
            return await work
    except TimeoutError:
        raise SandboxError(f"the runtime gave no answer within {seconds:g} s") from None
