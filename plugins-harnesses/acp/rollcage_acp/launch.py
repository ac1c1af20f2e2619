"""How one agent differs from the next."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rollcage.records import Json

TOOL_SERVER = "task"
"""The name of the MCP server that has the task's tools."""


def behind_silence(blocks: list[Json]) -> list[Json]:
    """An `escape` for an adapter that looks for a command in the first block only, and drops audio."""
    return [{"type": "audio", "mimeType": "audio/wav", "data": ""}, *blocks]


@dataclass(frozen=True)
class Launch:
    """The command that starts one agent, and the ways in which its session differs from others'."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    meta: Json = field(default_factory=dict)
    """The `_meta` of `session/new`."""
    tools_in_session: bool = True
    """Whether `session/new` names the MCP server. If not, `launch` has told the agent of it."""
    system_prompt_in_session: bool = True
    """Likewise for the system prompt."""
    mode: str | None = None
    """For `session/set_mode`."""
    first_prompts: Sequence[str] = ()
    """Commands for the agent itself, sent ahead of the task."""
    escape: Callable[[list[Json]], list[Json]] = list
    """Rewrites a prompt's content blocks so that the agent does not take them for a command, such as `/help`."""
    limit_errors: Sequence[Json] = ()
    """The `data` of errors by which the agent says that the model met a limit. Such a turn has ended, not failed."""
    stop: Callable[[], Awaitable[object]] | None = None
    """Called once the agent has gone, however it went: the place to end a side process."""
    log_files: Sequence[str] = ()
    """Files in the sandbox whose ends are kept with the trace, once the agent has gone."""
    wrapper: Sequence[str] = ()
    """A program that runs `argv`, or the command that the config has in its place."""
