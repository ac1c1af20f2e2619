"""The `command` harness: any program in the sandbox, pointed at the gateway through the usual variables."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from operator import not_
from pathlib import Path

from pydantic import Field

import rollcage as rc
from rollcage.contracts import Conversation, Deadline, Harness, Kit, Seat, Settings
from rollcage.errors import HarnessError, UsageError
from rollcage.records import Message


class CommandHarness(Harness):
    """A harness whose agent is any program in the sandbox."""

    class Config(Settings):
        command: str | list[str] = Field(min_length=1)
        """Run for each user's turn, with the prompt on its standard input."""
        files: list[Path] = Field(default_factory=list)
        """Files and folders of the host, copied into `$ROLLCAGE_HOME`."""
        env: dict[str, str] = Field(default_factory=dict)
        timeout: float = Field(default=3600, gt=0, lt=1e9)
        """Seconds after which it counts as hung, which is an error. `limits.seconds` is the agent's own limit."""
        npm: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
        """Packages whose commands are put on its `PATH`, each with an exact version."""
        pypi: list[str] = Field(default_factory=list, exclude_if=not_)
        """Likewise, as requirements such as `my-agent==1.2`."""

    config: Config
    capabilities = frozenset({"tools", "user_turns", "skills"})
    needs_sandbox = True

    def check(self) -> None:
        for path in self.config.files:
            if not path.exists():
                raise UsageError(f"harness.files: {path} does not exist.")
        self.kit()

    def kit(self) -> Kit | None:
        if not (self.config.npm or self.config.pypi):
            return None
        kind = rc.find("kit", "packages")
        kit: Kit = kind.of(npm=self.config.npm, pypi=self.config.pypi)
        return kit

    @asynccontextmanager
    async def open(self, seat: Seat) -> AsyncIterator[Conversation]:
        sandbox = seat.sandbox
        assert sandbox
        home = await seat.scratch_folder()
        await sandbox.write(f"{home}/system_prompt", seat.system_prompt or "")
        for path in self.config.files:
            await sandbox.upload(path, f"{home}/{path.resolve().name}")
        gateway = await seat.doors.gateway()
        env = {**gateway.variables, "ROLLCAGE_HOME": home, "ROLLCAGE_MODEL": seat.model}
        if seat.skills:
            env["ROLLCAGE_SKILLS"] = f"{home}/skills"
            await seat.install_skills(env["ROLLCAGE_SKILLS"])
        if tools := await seat.doors.tools():
            env |= {"ROLLCAGE_MCP_URL": tools.url, "ROLLCAGE_MCP_TOKEN": tools.token}
        command = self.config.command
        if seat.kit:
            command = [*seat.kit.argv, *(["sh", "-c", command] if isinstance(command, str) else command)]
        yield _Program(sandbox, command, self.config.timeout, env | self.config.env, seat.keep_log)


@dataclass
class _Program:
    """A conversation in which the user's turn runs the agent's program."""

    sandbox: rc.Sandbox
    command: str | list[str]
    timeout: float
    env: dict[str, str]
    keep_log: Callable[[str, str], None]

    async def send(self, messages: Sequence[Message]) -> str:
        if any(message.role != "user" or part.type != "text" for message in messages for part in message.content):
            raise HarnessError("the command harness can pass on only a user's text, and this prompt has more")
        async with await self.sandbox.spawn(self.command, env=self.env) as process:
            process.feed("\n\n".join(message.text for message in messages))
            try:
                async with Deadline(self.timeout):
                    result = await process.wait()
            except TimeoutError:
                late = f"the agent ran past harness.timeout ({self.timeout:g} s)"
                raise HarnessError(f"{late}: {process.stderr[-2000:].strip()}") from None
            finally:
                self.keep_log("standard error", process.stderr)
        self.keep_log("standard output", result.stdout)
        if result.exit_code:
            raise HarnessError(f"the agent exited with status {result.exit_code}: {result.stderr[-2000:].strip()}")
        return result.stdout
