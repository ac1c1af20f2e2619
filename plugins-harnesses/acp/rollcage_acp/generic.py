"""The `acp` harness, for an agent of which only the config knows anything."""

import posixpath
from dataclasses import replace
from operator import not_
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

import rollcage as rc
from rollcage.contracts import Kit, Seat, Skill
from rollcage.errors import HarnessError, UsageError
from rollcage_acp.harness import NO_COMMAND, AcpHarness
from rollcage_acp.launch import Launch


def _rooted(folder: str) -> str:
    if not folder.startswith(("/", "~/")):
        raise ValueError("it must begin with / or ~/, since skills stay out of the work folder")
    return folder


class GenericAcp(AcpHarness):
    """A harness for any ACP agent. Unlike `AcpHarness`, which others subclass, it can take skills."""

    class Config(AcpHarness.Config):
        skills_folder: Annotated[str, AfterValidator(_rooted)] | None = None
        """Where the agent reads skills in the sandbox, such as `~/.agents/skills`. Without it, skills are refused."""
        npm: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
        """Packages whose commands are put on its `PATH`, each with an exact version."""
        pypi: list[str] = Field(default_factory=list, exclude_if=not_)
        """Likewise, as requirements such as `my-agent==1.2`."""

    config: Config
    capabilities = AcpHarness.capabilities | {"skills"}

    def check(self) -> None:
        if not self.config.command and type(self).launch is GenericAcp.launch:
            raise UsageError(NO_COMMAND)
        self.kit()

    def kit(self) -> Kit | None:
        if not (self.config.npm or self.config.pypi):
            return None
        kit: Kit = rc.find("kit", "packages").of(npm=self.config.npm, pypi=self.config.pypi)
        return kit

    def admit_skill(self, skill: Skill) -> None:
        if not self.config.skills_folder:
            raise UsageError(
                f"The harness acp cannot give its agent the skill {skill.name}. Set harness.skills_folder to where "
                "the agent reads skills in the sandbox, such as ~/.agents/skills."
            )

    async def launch(self, seat: Seat, home: str) -> Launch:
        if seat.skills:
            await seat.install_skills(await self._skills_folder(seat))
        launch = await super().launch(seat, home)
        if seat.kit and (self.config.npm or self.config.pypi):
            return replace(launch, wrapper=seat.kit.argv)
        return launch

    async def _skills_folder(self, seat: Seat) -> str:
        folder, sandbox = self.config.skills_folder, seat.sandbox
        assert folder
        assert sandbox
        if folder.startswith("~/"):
            found = await sandbox.exec('printf %s "$HOME"', env=self.config.env, timeout=60)
            folder = found.stdout + folder.removeprefix("~")
        folder = posixpath.normpath(folder)
        if sandbox.workdir != "/" and PurePosixPath(folder).is_relative_to(sandbox.workdir):
            raise HarnessError(f"harness.skills_folder is {folder}, in the work folder, where skills would be graded")
        return folder
