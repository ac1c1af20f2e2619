"""The composer: Compose itself starts the services, and waits for their health checks."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import rollcage as rc
from rollcage.contracts import Composer
from rollcage.errors import SandboxError
from rollcage_compose import program, project

HEALTH_SECONDS = 540  # within the core's deadline for making a box

_SUBNET_TAKEN = re.compile(r"overlaps|already (being )?used", re.IGNORECASE)
_TRIES = 6


class Compose(Composer):
    def services(self, file: Path) -> Mapping[str, str | None]:
        return {
            name: None if service["image"] == project.UNNAMED else service["image"]
            for name, service in project.load(file)["services"].items()
        }

    def hosts(self, file: Path) -> Sequence[str]:
        names = []
        for name, service in project.load(file)["services"].items():
            aliases = [
                alias for net in service.get("networks", {}).values() for alias in (net or {}).get("aliases", ())
            ]
            names += [name, service.get("hostname", name), *aliases]
        return list(dict.fromkeys(names))

    async def prepare(self, engine: str, file: Path) -> None:
        whole = await asyncio.to_thread(project.load, file)
        built = [name for name, service in whole["services"].items() if "build" in service]
        pulled = [name for name, image in self.services(file).items() if image and name not in built]
        if pulled:
            await program.run(engine, "rollcage", whole, ["pull", "--quiet", "--policy=missing", *pulled])
        if built:
            await program.run(engine, "rollcage", whole, ["build", *built])

    async def up(
        self, engine: str, name: str, spec: rc.SandboxSpec, mounts: Mapping[str, Path], sealed: Mapping[str, str]
    ) -> None:
        for tries in range(1, _TRIES + 1):
            fitted = await asyncio.to_thread(project.for_running, spec, mounts, sealed)
            try:
                await program.run(engine, name, fitted, ["up", "--wait", f"--wait-timeout={HEALTH_SECONDS}"])
                return
            except SandboxError as error:
                if tries == _TRIES or not _SUBNET_TAKEN.search(str(error)):
                    raise
