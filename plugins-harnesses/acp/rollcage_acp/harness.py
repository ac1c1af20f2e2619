"""The base of every harness whose agent speaks the Agent Client Protocol."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from importlib import import_module

from pydantic import Field

from rollcage.contracts import Conversation, Harness, Seat, Settings, in_thread, uninterrupted
from rollcage.errors import HarnessError, UsageError
from rollcage_acp.launch import Launch
from rollcage_acp.logs import keep_files
from rollcage_acp.wire import Wire

NO_COMMAND = 'harness.command is needed: the command that starts the agent, such as ["agent", "acp"].'


class AcpHarness(Harness):
    """A harness whose agent speaks the Agent Client Protocol. One for a particular agent overrides `launch`."""

    class Config(Settings):
        command: list[str] = Field(default_factory=list)
        """Starts the agent in the sandbox. A harness for a particular agent has its own, which this replaces."""
        env: dict[str, str] = Field(default_factory=dict)
        """Added to the agent's environment, over the harness's own variables."""
        startup_seconds: float = Field(default=120, gt=0, lt=1e9)
        """From the start of the agent's process until its session is ready."""
        silence_seconds: float = Field(default=3600, gt=0, lt=1e9)
        """How long it may say nothing during a turn. Most agents are silent while a model call or a command lasts."""
        inline_system_prompt: bool = False
        """Put the system prompt at the head of the first user message, for an agent that takes none."""

    config: Config
    capabilities = frozenset({"tools", "images", "user_turns"})
    needs_sandbox = True

    def check(self) -> None:
        if not self.config.command and type(self).launch is AcpHarness.launch:
            raise UsageError(NO_COMMAND)

    async def launch(self, seat: Seat, home: str) -> Launch:
        """Prepare the sandbox for the agent. `home` is an empty folder there, outside the work folder."""
        gateway = await seat.doors.gateway()
        model = dict.fromkeys(("OPENAI_MODEL", "ANTHROPIC_MODEL", "GEMINI_MODEL"), seat.model)
        return Launch(self.config.command, {**gateway.variables, **model})

    @asynccontextmanager
    async def open(self, seat: Seat) -> AsyncIterator[Conversation]:
        await uninterrupted(in_thread(import_module, "rollcage_acp.session"))  # the SDK takes seconds to import
        from rollcage_acp.session import Session

        config, sandbox = self.config, seat.sandbox
        assert sandbox
        home = await seat.scratch_folder()
        preface = seat.system_prompt if config.inline_system_prompt else None
        if preface:
            seat = replace(seat, system_prompt=None)
        launch = await self.launch(seat, home)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(keep_files, seat, launch.log_files)
            if launch.stop:
                stack.push_async_callback(launch.stop)
            argv = [*launch.wrapper, *(config.command or launch.argv)]
            process = await sandbox.spawn(argv, env={**launch.env, **config.env})
            stack.callback(lambda: seat.keep_log("standard error", process.stderr))
            session = await stack.enter_async_context(Session(Wire(process), launch, preface, config.silence_seconds))
            await session.begin(seat, config.startup_seconds)
            yield session
        if session.prompted:
            await _refuse_unseen_tools(seat)


async def _refuse_unseen_tools(seat: Seat) -> None:
    """An agent may drop an MCP server in silence, and its score would pass for one with the task's tools."""
    tools = await seat.doors.tools()
    if tools and not tools.was_used():
        raise HarnessError("the agent never asked for the task's tools. Its own settings may block MCP.", blame="task")
