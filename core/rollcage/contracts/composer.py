"""A composer starts a task's Compose file on a container engine. Runtimes with `compose` use the one of that name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rollcage.contracts.backend import Backend
from rollcage.contracts.runtime import Box
from rollcage.errors import UsageError
from rollcage.records import Json
from rollcage.tasks.spec import SandboxSpec

if TYPE_CHECKING:
    from rollcage.sandbox.sandbox import Sandbox


class Composer(Backend, ABC):
    """A backend that starts a task's Compose project.

    `engine` is the address of Docker's API. The runtime removes a project by Compose's labels, with no composer.

    In the cloud there is no engine, but a `machine` for each project, with which the project ends.
    """

    @abstractmethod
    def services(self, file: Path) -> Mapping[str, str | None]:
        """Each one's image. `main` is always there, with None if it has no image. Raises `UsageError`."""

    @abstractmethod
    def hosts(self, file: Path) -> Sequence[str]:
        """Every name by which the services know each other."""

    def project(self, file: Path) -> Json:
        """The checked file in Compose's canonical form, for a runtime that starts the services itself.

        A literal `$` is written `$$`. `services` tells whether `main` has an image. Raises `UsageError`.
        """
        raise UsageError(f"{type(self).__name__} cannot hand a Compose file to this runtime.")

    @abstractmethod
    async def prepare(self, engine: str, file: Path) -> None:
        """Pull and build."""

    @abstractmethod
    async def up(
        self, engine: str, name: str, spec: SandboxSpec, mounts: Mapping[str, Path], sealed: Mapping[str, str]
    ) -> None:
        """Start every service as the project `name`, with `mounts` in each, and wait for their health checks.

        `spec.image` is for a `main` that has none. `sealed` are the engine's options for a network with no way out.
        """

    @abstractmethod
    def digest(self, spec: SandboxSpec) -> str:
        """Changes with all that `prepare_on` takes from the host. It may block."""

    @abstractmethod
    async def prepare_on(self, machine: "Sandbox", spec: SandboxSpec) -> None:
        """Put an engine, the images and the project's files on its disk, and leave nothing running."""

    @abstractmethod
    async def up_on(
        self, machine: "Sandbox", spec: SandboxSpec, mounts: Sequence[str]
    ) -> Mapping[str, tuple[Box, Sequence[str]]]:
        """`up`, on such a disk and with no network. `mounts` are the machine's folders.

        Returns each service, with the words that go before a command for the machine to run it there as root.
        """
