"""Starts or reaches a server of `mcp_config`. Unlike in `command` and `url`, any of its values may hold a variable."""

import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from rollcage.contracts import Pipe, Placed, Site
from rollcage.errors import RollcageError, ToolServerError, UsageError
from rollcage_hud import docker
from rollcage_hud.servers import Server, expand
from rollcage_mcp import pipes
from rollcage_mcp.external import External, inherited

_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER_", "CONTAINERS_", "XDG_RUNTIME_DIR")


class HudPlacement(External):
    class Config(External.Config):
        server: Server
        task: str = ""
        """Names it in errors."""
        sandboxed: bool = False
        image_command: str | None = None

    config: Config

    def secrets(self) -> Sequence[str]:
        return self.config.server.secrets()

    @asynccontextmanager
    async def connect(self, site: Site) -> AsyncIterator[Placed]:
        from rollcage_mcp import client

        config = self.config
        server = client.Server(str(config.server)[:200], self.secrets())
        async with AsyncExitStack() as stack:
            try:
                if config.server.url:
                    transport = client.over_http(*address_of(config.server))
                else:
                    transport = server.over_pipe(await self._start(site, stack))
                await stack.enter_async_context(server.connected(transport, config.start_timeout))
            except (RollcageError, OSError) as error:
                raise ToolServerError(f"{config.task}: {error}", fatal=getattr(error, "fatal", False)) from None
            yield server

    async def _start(self, site: Site, stack: AsyncExitStack) -> Pipe:
        server, contained = self.config.server, docker.runs_image(self.config.server)
        if contained and self.config.sandboxed:
            return await self._start_in_sandbox(site, stack)
        engine = {name: value for name, value in os.environ.items() if contained and name.startswith(_ENGINE_VARIABLES)}
        env = inherited() | engine | {name: expand(value) for name, value in server.env.items()}
        argv = [expand(word) for word in server.argv]
        return await stack.enter_async_context(pipes.on_host(argv, env, server.folder()))

    async def _start_in_sandbox(self, site: Site, stack: AsyncExitStack) -> Pipe:
        spec, entrypoint, arguments = docker.container_of(self.config.server)
        try:
            sandbox = await stack.enter_async_context(site.sandboxes.beside(spec))
        except UsageError as error:  # the config is at fault, and not this task
            raise ToolServerError(f"{spec.image} cannot move into a sandbox: {error}", fatal=True) from None
        if entrypoint is None and self.config.image_command:
            entrypoint = shlex.split(self.config.image_command)
        if entrypoint is None:
            entrypoint, arguments = list(sandbox.entrypoint or ()), arguments or list(sandbox.command)
        if not (argv := [*entrypoint, *arguments]):
            raise UsageError(f"the command of {spec.image} is not known. Give it with --set taskset.image_command=...")
        return await stack.enter_async_context(pipes.in_sandbox(sandbox, argv))


def address_of(server: Server) -> tuple[str, dict[str, str]]:
    """Its URL and headers, expanded. Raises `UsageError`."""
    url, headers = expand(server.url or "").strip(), {name: expand(value) for name, value in server.headers.items()}
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError(f"{server.url} is not an address such as https://example.com/mcp")
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"the header {name} must be one line of ASCII")
    return url, {name: value.strip() for name, value in headers.items()}
