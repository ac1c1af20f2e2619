"""One runtime's boxes in one run: each is made, given its guest, handed out as a `Sandbox`, and destroyed."""

import asyncio
import math
import posixpath
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rollcage.concurrency import uninterrupted
from rollcage.config.backends import build
from rollcage.contracts import Box, Kit, Packed, Runtime
from rollcage.errors import SandboxError, UsageError, describe
from rollcage.outages import Outage
from rollcage.provision.compose import is_nested, launch_nested, outer_spec
from rollcage.provision.health import INQUIRY_SECONDS, SandboxHealth, diagnose
from rollcage.provision.launcher import BoxLauncher, Spawn, capabilities_of, start_guest, within
from rollcage.provision.setups import Setups, Snapshot
from rollcage.sandbox import network
from rollcage.sandbox import sandbox as api
from rollcage.sandbox.link import Link, NoGuest
from rollcage.sandbox.proxy import Proxy
from rollcage.tasks.spec import Network, SandboxSpec

T = TypeVar("T")

REMEMBERED_FAILURE = 30  # seconds before a failed pull, build or kit is tried again
OUTAGES = 3  # that one sandbox waits out, in case it alone cannot be made

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class SandboxLease(NamedTuple):
    """A sandbox, with what only its owner may do to it."""

    sandbox: api.Sandbox
    spec: SandboxSpec
    restrict: Callable[[Network], Awaitable[None]]
    """Puts one of the spec's network policies in force."""
    kits: Mapping[Kit, Packed]
    health: SandboxHealth
    isolated: bool
    proxy_port: int = 0
    """Where `http_proxy` leads, inside the sandbox. 0 if it has no proxy."""

    async def end_setup(self) -> None:
        await self.restrict(self.spec.network or "none")


class Provisioner:
    """The source of one runtime's sandboxes."""

    def __init__(self, runtime: Runtime, patience: float = 0) -> None:
        """`patience` is how many seconds an outage of the engine is waited out."""
        self.runtime = runtime
        self._patience = patience
        self._outage = Outage(f"the runtime {type(runtime).__name__}", patience)
        self._provisioned: set[Hashable] = set()
        self._launcher = BoxLauncher(runtime)
        self.setups = Setups(self._launcher.delete_setup)
        self.save_setup = self._launcher.save_setup
        self._shared: dict[Hashable, asyncio.Task[Any]] = {}
        self._failed_at: dict[Hashable, float] = {}
        self._without_python: set[Hashable] = set()

    @asynccontextmanager
    async def open(
        self, spec: SandboxSpec, kits: Sequence[Kit] = (), setup: Snapshot | None = None
    ) -> AsyncIterator[SandboxLease]:
        """`setup` is a snapshot for the sandbox to start from."""
        stack = AsyncExitStack()
        try:
            yield await self._provision_patiently(spec, kits, setup, stack)
        finally:
            await uninterrupted(stack.aclose())

    async def close(self) -> None:
        for task in self._shared.values():
            task.cancel()
        await asyncio.gather(*self._shared.values(), return_exceptions=True)
        await self.setups.close()
        await self._launcher.close()

    async def _provision_patiently(
        self, spec: SandboxSpec, kits: Sequence[Kit], setup: Snapshot | None, stack: AsyncExitStack
    ) -> SandboxLease:
        """A failure is the engine's, and is waited out, if it does not answer or has made such a sandbox before."""
        # A snapshot that fails may be gone, which is no outage, so it never counts as a kind that was made before.
        outage, kind, outages = self._outage, _kind(spec, kits), 0
        while True:
            if outage.ongoing:
                await outage.wait()
            try:
                lease = await self._provision(spec, kits, setup, stack)
            except SandboxError as error:
                await uninterrupted(stack.aclose())
                outages += not outage.ongoing
                if error.fatal or outages > OUTAGES or not await self._is_outage(setup.reference if setup else kind):
                    raise
                outage.begin(str(error))
                if outage.hopeless:
                    raise SandboxError(outage.verdict(str(error)), fatal=True) from None
                self._forget_failures()
            else:
                self._provisioned.add(kind)
                outage.end()
                return lease

    async def _is_outage(self, kind: Hashable) -> bool:
        if not (self._patience and self._provisioned):
            return False
        if kind in self._provisioned:
            return True
        try:
            await within(INQUIRY_SECONDS, self.runtime.list("rollcage-"))
        except SandboxError:
            return True
        return False

    def _forget_failures(self) -> None:
        for key in self._failed_at:
            self._failed_at[key] = -math.inf

    async def _provision(
        self, spec: SandboxSpec, kits: Sequence[Kit], setup: Snapshot | None, stack: AsyncExitStack
    ) -> SandboxLease:
        runtime = self.runtime
        await self._once("start", self._launcher.start)
        outermost = outer_spec(runtime, spec) if is_nested(runtime, spec) else spec
        await self._once(_image(spec), lambda: runtime.prepare(outermost))
        packed = {kit: await self._pack(kit, spec) for kit in kits}
        mounts = _merged(packed.values())
        policy = spec.network or "none"
        policies = [current := spec.setup_network or policy, policy, spec.scoring_network or policy]
        native = not spec.compose and all(map(runtime.enforces, policies))  # a project's networks are open or sealed
        constant = policy if isinstance(policy, str) and policies == [policy] * 3 else None
        made = spec.model_copy(update={"network": current if native else constant or "none", "setup_network": None})
        services = None
        if spec.compose:
            name, box, link, services = await self._launch_project(made, mounts, stack)
        else:
            disk = setup.reference if setup else None
            name, box, link = await self._launch_with_any_python(made, mounts, disk, stack)
        link.diagnose = link.diagnose or partial(diagnose, runtime, name)
        health = SandboxHealth(runtime, name, link, spec)
        sandbox = await _enter(runtime, name, box, link, spec, stack, services, is_copy=bool(setup))
        await health.check()
        proxy, proxy_port = Proxy(current), 0
        if not (native or constant):
            proxy_port = await _route_through(proxy, sandbox, policies, setup.proxy_port if setup else 0)
            direct = ",".join(["localhost", "127.0.0.1", "::1", *box.neighbours])
            sandbox.env |= dict.fromkeys(("no_proxy", "NO_PROXY"), direct)

        async def restrict(wanted: Network) -> None:
            nonlocal current
            if wanted not in policies:
                raise SandboxError(f"the network policy {wanted} is not one that the sandbox was made for")
            proxy.switch(wanted)
            if native and wanted != current:
                await runtime.restrict(name, wanted)
            current = wanted

        return SandboxLease(sandbox, spec, restrict, packed, health, "isolation" in runtime.capabilities, proxy_port)

    async def _once(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Work that rollouts share. It outlasts the one that began it."""
        if key not in self._shared or time.monotonic() - self._failed_at.get(key, float("inf")) > REMEMBERED_FAILURE:
            self._failed_at.pop(key, None)
            self._shared[key] = asyncio.create_task(work())
        task = self._shared[key]
        if not task.done():
            await asyncio.wait([task])
        if error := task.exception():
            self._failed_at.setdefault(key, time.monotonic())
            raise SandboxError(describe(error), fatal=isinstance(error, SandboxError) and error.fatal)
        result: T = task.result()
        return result

    async def _launch_project(
        self, spec: SandboxSpec, mounts: Mapping[str, Path], stack: AsyncExitStack
    ) -> tuple[str, Box, Link, "_Services"]:
        runtime = self.runtime
        python = await self._python_kit(spec)  # a service's image seldom has one, and none can be mounted later
        mounts = {**mounts, **python.mounts}
        if not is_nested(runtime, spec):
            name, box, link = await self._launcher.launch(spec, mounts, python.argv, stack)

            async def ask_runtime(service: str) -> tuple[Box, Spawn]:
                found, spawn = await runtime.service(name, service)
                return found, self._launcher.reconnecting(spawn, f"{name}-{service}", python.argv)

            return name, box, link, _Services(runtime, ask_runtime, name, box, python.argv, stack)
        name, services = await launch_nested(runtime, self._launcher, spec, mounts, python.argv, stack)

        async def find(service: str) -> tuple[Box, Spawn]:
            return services[service]

        box, spawn = services["main"]
        link = await start_guest(name, spawn, python.argv, stack)
        return name, box, link, _Services(runtime, find, name, box, python.argv, stack)

    async def _launch_with_any_python(
        self, spec: SandboxSpec, mounts: Mapping[str, Path], setup: str | None, stack: AsyncExitStack
    ) -> tuple[str, Box, Link]:
        complaint = "it has none"
        if _image(spec) not in self._without_python:
            try:
                return await self._launcher.launch(spec, mounts, None, stack, setup)
            except NoGuest as error:
                complaint = str(error)
                await uninterrupted(stack.aclose())
        try:
            python = await self._python_kit(spec)
            booted = await self._launcher.launch(spec, {**mounts, **python.mounts}, python.argv, stack, setup)
        except SandboxError as error:
            problem = f"Python did not start in the sandbox ({complaint}), nor did a kit's: {error}"
            raise SandboxError(problem, fatal=error.fatal) from None
        self._without_python.add(_image(spec))
        return booted

    async def _python_kit(self, spec: SandboxSpec) -> Packed:
        if "mounts" not in self.runtime.capabilities:
            raise SandboxError("this runtime cannot mount one")
        try:
            kit = build(Kit, "python", {}, "kit")
        except UsageError as error:
            raise SandboxError(str(error)) from None
        return await self._pack(kit, spec)

    async def _pack(self, kit: Kit, spec: SandboxSpec) -> Packed:
        if "isolation" not in self.runtime.capabilities and (local := kit.on_host()):
            return local
        architecture = await self.runtime.architecture(spec)
        return await self._once((type(kit), repr(kit.config), architecture), lambda: kit.pack(architecture))


class _Services:
    """A task's Compose services. Each gets its guest when it is first asked for."""

    def __init__(
        self,
        runtime: Runtime,
        find: Callable[[str], Awaitable[tuple[Box, Spawn]]],
        name: str,
        main: Box,
        python: Sequence[str],
        stack: AsyncExitStack,
    ) -> None:
        self._runtime = runtime
        self._find = find
        self._name = name
        self._names = main.services
        self._python = python
        self._stack = stack
        self._joined: dict[str, api.Sandbox] = {}
        self._joining = asyncio.Lock()

    async def __call__(self, service: str) -> api.Sandbox:
        if service not in self._names:
            raise ValueError(f"the task has no service named {service}, only {', '.join(self._names)}")
        async with self._joining:
            if service not in self._joined:
                runtime, name = self._runtime, f"{self._name}-{service}"
                box, spawn = await self._find(service)
                link = await start_guest(name, spawn, self._python, self._stack)
                self._joined[service] = await _enter(runtime, name, box, link, SandboxSpec(), self._stack, self)
        return self._joined[service]


def _merged(kits: Iterable[Packed]) -> dict[str, Path]:
    mounts: dict[str, Path] = {}
    for target, source in (mount for kit in kits for mount in kit.mounts.items()):
        if mounts.setdefault(target, source) != source:
            raise SandboxError(f"two kits need {target}, so their agents cannot use one runtime. Give each its own.")
    return mounts


def _kind(spec: SandboxSpec, kits: Sequence[Kit]) -> Hashable:
    """All that can make one sandbox fail to start where another does."""
    sizes = spec.cpus, spec.memory_mb, spec.processes, spec.disk_mb, spec.gpus
    policies = str((spec.network, spec.setup_network, spec.scoring_network))
    return _image(spec), sizes, policies, spec.user, spec.workdir, frozenset(map(type, kits))


def _image(spec: SandboxSpec) -> Hashable:
    return spec.image, spec.dockerfile, spec.compose


async def _enter(
    runtime: Runtime,
    name: str,
    box: Box,
    link: Link,
    spec: SandboxSpec,
    stack: AsyncExitStack,
    more: _Services | None,
    *,
    is_copy: bool = False,
) -> api.Sandbox:
    workdir, user = posixpath.join(box.workdir, spec.workdir or "").rstrip("/") or "/", spec.user or box.user
    sandbox = api.Sandbox(
        link,
        name,
        workdir,
        user,
        {**box.env, **spec.env},
        users="users" in runtime.capabilities,
        services=more,
        entrypoint=box.entrypoint,
        command=box.command,
        lacks_workdir=box.lacks_workdir and not spec.workdir,
        transfer=partial(runtime.upload, name) if "upload" in capabilities_of(runtime) and not more else None,
    )
    stack.callback(api.close, sandbox)
    owner = None if is_copy else user  # in a copy, the work folder has the owner that set-up left it with
    try:
        with link.open("enter", path=workdir, user=owner) as stream:
            await stream.outcome()
    except (OSError, ValueError) as error:
        raise SandboxError(f"cannot prepare the work folder: {error}") from None
    return sandbox


async def _route_through(proxy: Proxy, sandbox: api.Sandbox, policies: Sequence[Network], wanted_port: int) -> int:
    """Returns the proxy's port inside the sandbox, which is `wanted_port` if that is free."""
    loopback = [address for policy in policies for address in network.loopback_ports(policy)]
    # Clients use no proxy for loopback, so the listed ports of the host appear at the same numbers inside.
    for host, port in dict.fromkeys(loopback):
        with suppress(OSError):  # a port that is taken or privileged can still be reached through the proxy
            await api.listen(sandbox, partial(proxy.serve, destination=(host, port)), port)
    try:
        port = await api.listen(sandbox, proxy.serve, wanted_port)
    except OSError:  # a provider's snapshot may hold memory too, and so the earlier guest with its port
        port = await api.listen(sandbox, proxy.serve)
    sandbox.env |= dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{port}")
    return port
