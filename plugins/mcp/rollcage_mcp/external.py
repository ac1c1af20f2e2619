"""The `command` and `url` placements: other people's MCP servers. Each rollout has a connection of its own."""

import asyncio
import importlib
import os
import re
import shlex
import shutil
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from rollcage.contracts import Placed, Placement, Settings, Site
from rollcage.errors import UsageError
from rollcage_mcp import pipes, variables
from rollcage_mcp.keeper import Keeper

_INHERITED = ("HOME", "LANG", "PATH", "TMPDIR")

_Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_NO_SECRETS = AfterValidator(variables.refuse_literal_secrets)


class _External(Placement):
    class Config(Settings):
        start_timeout: float = Field(default=300, gt=0)
        """Seconds in which the server must list its tools."""

    config: Config
    needs_toolset = False

    async def start(self) -> None:
        await asyncio.to_thread(importlib.import_module, "rollcage_mcp.client")  # seconds of imports

    @asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Placed]:
        keeper = Keeper(self._connect(site))
        try:
            yield await keeper.get()
        finally:
            await keeper.close()

    @abstractmethod
    def _connect(self, site: Site) -> AbstractAsyncContextManager[Placed]: ...


class CommandPlacement(_External):
    class Config(_External.Config):
        command: str | list[str]
        """A string is split as a shell would split it, and nothing in it is expanded."""
        env: Annotated[dict[_Variable, str], _NO_SECRETS] = Field(default_factory=dict)
        inside: bool = False
        """Run it in the agent's sandbox, as the agent's user, and not on the host."""
        cwd: Path | None = None

        @field_validator("command")
        @classmethod
        def _words(cls, command: str | list[str]) -> list[str]:
            if not (words := shlex.split(command) if isinstance(command, str) else command):
                raise ValueError("names no program.")
            return words

        @model_validator(mode="after")
        def _no_secret_inside(self) -> Self:
            if self.inside and (names := variables.named(self.env)):
                raise ValueError(f"with inside = true the agent could read {names[0]}. Run the server on the host.")
            return self

    config: Config

    def __init__(self, config: Config) -> None:
        if not config.inside:  # so that the stored run can be resumed from any folder
            config = config.model_copy(update={"cwd": (config.cwd or Path()).expanduser().absolute()})
        super().__init__(config)
        self.needs_sandbox = config.inside

    def check(self) -> None:
        program, cwd = self.config.command[0], self.config.cwd or Path()
        if self.config.inside:
            return
        if not cwd.is_dir():
            raise UsageError(f"The tool server {program} is to run in {cwd}, which is not a folder.")
        if not shutil.which(cwd / program if "/" in program else program, path=self._env().get("PATH")):
            raise UsageError(f"The tool server {program} is not a program on this machine.")

    def secrets(self) -> Sequence[str]:
        return variables.secrets(self.config.env)

    def _env(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return inherited | variables.expanded(self.config.env)

    @asynccontextmanager
    async def _connect(self, site: Site) -> AsyncIterator[Placed]:
        from rollcage_mcp import client

        config = self.config
        if config.inside:
            assert site.sandbox
            process = pipes.in_sandbox(site.sandbox, config.command, env=config.env, cwd=config.cwd or ".")
        else:
            process = pipes.on_host(config.command, self._env(), config.cwd)
        server = client.Server(shlex.join(config.command)[:200], self.secrets())
        async with process as pipe, server.connected(server.over_pipe(pipe), config.start_timeout):
            yield server


class UrlPlacement(_External):
    class Config(_External.Config):
        url: str
        headers: Annotated[dict[_Header, str], _NO_SECRETS] = Field(default_factory=dict)
        episode_header: _Header | None = None
        """The name of a header that carries the episode's id."""

        @field_validator("url")
        @classmethod
        def _plain(cls, url: str) -> str:
            parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("should be an address such as https://example.com/mcp.")
            keyed = any(variables.sounds_secret(name) for name, _ in parse_qsl(parts.query))
            if keyed or "@" in parts.netloc or "${" in url:
                raise ValueError("an address is stored and logged, so it takes no secret or ${VAR}. Use headers.")
            return url.strip()

    config: Config

    def check(self) -> None:
        for name, value in variables.expanded(self.config.headers).items():
            if not re.fullmatch(r"([!-~]+([ \t]+[!-~]+)*)?", value):
                raise UsageError(f"The header {name} of {self.config.url} must be one line of ASCII, unpadded.")

    def secrets(self) -> Sequence[str]:
        return variables.secrets(self.config.headers)

    @asynccontextmanager
    async def _connect(self, site: Site) -> AsyncIterator[Placed]:
        from rollcage_mcp import client

        config = self.config
        headers = variables.expanded(config.headers)
        headers |= {config.episode_header: site.episode} if config.episode_header else {}
        server = client.Server(config.url, self.secrets())
        async with server.connected(client.over_http(config.url, headers), config.start_timeout):
            yield server
