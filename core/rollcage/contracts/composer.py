"""A composer starts a task's Compose file on a container engine. Runtimes with `compose` use the one of that name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from rollcage.contracts.backend import Backend
from rollcage.tasks.spec import SandboxSpec


class Composer(Backend, ABC):
    """`engine` is the address of Docker's API. The runtime removes a project by Compose's labels, with no composer."""

    @abstractmethod
    def services(self, file: Path) -> Mapping[str, str | None]:
        """Each one's image. `main` is always there, with None if it has no image. Raises `UsageError`."""

    @abstractmethod
    def hosts(self, file: Path) -> Sequence[str]:
        """Every name by which the services know each other."""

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
