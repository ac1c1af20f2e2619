"""A composer starts a task's Compose file on a container engine. Runtimes with `compose` use the one of that name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from rollcage.contracts.backend import Backend
from rollcage.tasks.spec import SandboxSpec


class Composer(Backend, ABC):
    """`engine` is the address of Docker's API. The runtime removes a project by Compose's labels, with no composer."""

    @abstractmethod
    def services(self, spec: SandboxSpec) -> Sequence[str]:
        """Their names, with `main` among them. Raises `UsageError` for a file that cannot be honoured."""

    @abstractmethod
    async def prepare(self, engine: str, spec: SandboxSpec) -> None:
        """Pull and build."""

    @abstractmethod
    async def up(self, engine: str, project: str, spec: SandboxSpec, mounts: Mapping[str, Path]) -> None:
        """Start every service, with `mounts` in each, and wait for their health checks."""
