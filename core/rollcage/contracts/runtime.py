"""A runtime makes boxes. Rollcage runs its guest in each, and builds all of `Sandbox` on that one process."""

import platform
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar

from rollcage.contracts.backend import Backend, Settings
from rollcage.errors import SandboxError
from rollcage.sandbox.pipe import Pipe
from rollcage.tasks.spec import Network, SandboxSpec

T = TypeVar("T")


class RuntimeSettings(SandboxSpec, Settings):
    """The `[runtime]` table: the defaults for every task's spec. A runtime's config adds to it."""


@dataclass(frozen=True)
class Box:
    """A new box's own settings, which apply where the spec says nothing."""

    workdir: str = "/workspace"
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the environment that a spawned process starts with."""
    python: str = "python3"
    services: Sequence[str] = ()
    """The names of its Compose services."""
    neighbours: Sequence[str] = ()
    """The host names that it reaches without the proxy."""
    entrypoint: Sequence[str] | None = None
    """Its image's own, which is not run. None if the runtime cannot tell."""
    command: Sequence[str] = ()
    """The image's default arguments for that."""
    lacks_workdir: bool = False
    """Whether its image is known to name no work folder, so that `workdir` is only the default."""


class Runtime(Backend, ABC):
    """A backend that makes boxes. Each method raises `SandboxError`. The core sees to deadlines and cancellation.

    `capabilities` may hold these, and a spec that needs one that the runtime lacks never reaches it:

    isolation  boxes are kept from the host and from each other, and have no network unless `spec.network` is `open`
    images     `spec.image`
    builds     `spec.dockerfile`
    compose    `spec.compose`, and the method `service`
    limits     `spec.cpus`, `spec.memory_mb` and `spec.processes`
    disk       `spec.disk_mb`
    gpus       `spec.gpus`
    users      spawned processes are root, with the right to become another user
    mounts     the `mounts` of `create`
    remote     boxes are on another machine and may cost money, so it is used only when named
    one_disk   boxes can fill each other's disk, even if they are `remote` or have a `disk_mb`
    one_guest  boxes are only folders that any of its processes can use, so one guest may serve them all

    These say which optional methods the core should call:

    reconnect       `spawn`, again whenever a stream drops. Only ASCII then passes through its pipes.
    leases          `renew`. This and `reconnect` need `config.lease_seconds`: how long a box outlives its host.
    quota           `schedule`
    ready           `ready` and `apply_image`
    upload          `upload` and `deliver`
    snapshots       `snapshot`, `restore`, `before_snapshot` and `snapshot_scope`
    reuse_setup     `save_setup`, `restore_setup` and `delete_setup`
    nested_compose  `restrict`, and not `service`: the core runs the project in a box of `config.compose_image`
    """

    Config: ClassVar[type[RuntimeSettings]] = RuntimeSettings
    config: RuntimeSettings
    preference: ClassVar[int] = 0
    """Where no runtime is named, the highest that works here is chosen."""
    inherited_capabilities: ClassVar[frozenset[str]] = frozenset()
    """Those of the second list that a base class supplies, whatever its subclasses put in `capabilities`."""

    @abstractmethod
    async def create(self, name: str, spec: SandboxSpec, mounts: Mapping[str, Path]) -> Box:
        """Make a box. `name` is unique, and begins with the run's label. `mounts` are host folders, read-only.

        Of the spec, the core itself sees to `workdir`, `user` and `env`. `spec.network` is `none` or `open`, unless
        `enforces` says that it can be more.
        """

    @abstractmethod
    async def spawn(self, name: str, argv: Sequence[str]) -> Pipe:
        """Start the guest, with none of the host's environment. Without `reconnect`, this is called once for a box."""

    @abstractmethod
    async def destroy(self, name: str) -> None:
        """Remove the box and all that runs in it, even if it is half made, gone already, or another process's."""

    @abstractmethod
    async def list(self, label: str) -> Sequence[str]:
        """The names that begin with `label`, of boxes made by any process with this config."""

    def admit(self, spec: SandboxSpec) -> None:
        """Raise `UsageError` for a spec that it cannot honour despite its capabilities. Uses no network."""

    def enforces(self, network: Network) -> bool:
        """Whether it applies this policy itself, and can `restrict` a live box. If not, a proxy on the host does."""
        return False

    async def restrict(self, name: str, network: Network) -> None:
        """Replace a box's policy, and return once the new one is in force."""
        raise NotImplementedError

    async def service(self, name: str, service: str) -> tuple[Box, Callable[[Sequence[str]], Awaitable[Pipe]]]:
        """One of a box's Compose services, and what `spawn` is for it."""
        raise NotImplementedError

    async def cause_of_death(self, name: str) -> str | None:
        """Once a box's guest is lost: what the engine knows of a cause inside the box, such as its memory limit.

        Raises `SandboxError` if the cause lies outside: the engine is down, or something else ended the box.
        """
        if name not in await self.list(name):
            raise SandboxError("it was removed from outside")
        return None

    async def disk_used(self, name: str) -> int | None:
        """How many bytes a box has written, if that is known. It tells who filled a disk that boxes share."""
        return None

    async def prepare(self, spec: SandboxSpec) -> None:
        """Slow work that boxes share, such as a pull or a build. Unlike `create`, it can be cancelled."""

    async def architecture(self, spec: SandboxSpec) -> str:
        """The boxes' processor, as `uname -m` names it on Linux."""
        return platform.machine().replace("arm64", "aarch64")

    async def schedule(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt`, which makes one box, once there is room for it. After a refusal it may be called again."""
        return await attempt()

    async def renew(self, name: str) -> None:
        """Make the box last `config.lease_seconds` from now. The core calls this three times in each lease."""

    async def upload(self, name: str, source: Path, path: str) -> None:
        """Copy a file into the box by the runtime's own transfer, which is quicker than the link."""
        raise NotImplementedError

    async def deliver(self, name: str, mounts: Mapping[str, Path]) -> None:
        """Copy the `mounts` that `create` could not mount into a new box."""

    async def ready(self, name: str) -> None:
        """Wait until a new box runs. Unlike `create`, this can be cancelled, and may take an hour."""

    async def apply_image(self, name: str, spec: SandboxSpec, box: Box) -> Box:
        """`box`, with its image's `WORKDIR`, `USER` and `ENV`. The box runs by now, and has run nothing of its task."""
        return box

    async def snapshot(self, name: str, label: str, seconds: int) -> str:
        """Keep the box's disk for at least `seconds`, and return what `restore` needs. The box runs on.

        `label` stands for what is on the disk, so an older snapshot with that label may be replaced.
        """
        raise NotImplementedError

    async def restore(self, name: str, spec: SandboxSpec, snapshot: str) -> Box:
        """`create`, with that disk. If it fails, as for a snapshot that is gone, the core does without."""
        raise NotImplementedError

    async def before_snapshot(self, name: str) -> None:
        """Make sure that all that was written is on the box's disk."""

    async def save_setup(self, name: str, snapshot: str) -> str:
        """Keep the disk of a box that its task has set up, and return what `restore_setup` needs. The box runs on.

        `snapshot` is a new name that begins with the run's label. If that is also what this returns, `list` and
        `destroy` must treat the snapshot as a box. Any other reference is handed to `delete_setup` after a crash.
        """
        raise NotImplementedError

    async def restore_setup(self, name: str, spec: SandboxSpec, mounts: Mapping[str, Path], snapshot: str) -> Box:
        """`create`, with a copy of that disk. Boxes may share nothing that is writable."""
        raise NotImplementedError

    async def delete_setup(self, snapshot: str) -> None:
        """Remove it, even if it is gone already or another process's."""
        await self.destroy(snapshot)

    def snapshot_scope(self) -> object:
        """What a snapshot belongs to apart from its content, such as an account. None turns snapshots off."""
        return type(self).__name__, self.secrets()


@dataclass(frozen=True)
class Packed:
    """A kit that is ready to be mounted."""

    mounts: Mapping[str, Path]
    """Host folders, by where they go in the box."""
    argv: Sequence[str]
    """Starts the kit's program there."""


class Kit(Backend, ABC):
    """Something that a box must be given. The kit named `python` runs the guest in an image that has no Python."""

    @abstractmethod
    async def pack(self, architecture: str) -> Packed:
        """Prepare it on the host, once for the machine, to run in any Linux image. Raises `SandboxError`."""

    def on_host(self) -> Packed | None:
        """What will do in its place where a box is only a folder of this machine, if anything."""
        return None
