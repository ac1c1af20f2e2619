"""All the tools of one rollout, and their state."""

import asyncio
import copy
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from rollcage.concurrency import call as call_user
from rollcage.errors import RolloutError, ToolServerError, describe, nearest
from rollcage.records import Json, Message, ToolCall, ToolSpec
from rollcage.tasks.marks import marked
from rollcage.tasks.toolset import Toolset
from rollcage.tools.function import BadCall, Interface, content_of, interface_of

_LONGEST_ERROR = 10_000


class Toolbox:
    def __init__(self, tools: Iterable[Callable[..., Any] | Toolset], deadline: float) -> None:
        self.specs: list[ToolSpec] = []
        self.needs_sandbox = False
        self.sandbox: object = None
        self.failure: RolloutError | None = None
        """Kept, since an agent that calls over MCP would only be told of it."""
        self._turn = asyncio.Lock()
        self._deadline = deadline
        self._functions: dict[str, tuple[Callable[..., Any], Interface]] = {}
        self._toolsets: dict[str, Toolset] = {}
        for tool in tools:
            if isinstance(tool, type) and issubclass(tool, Toolset):
                tool = tool()
            for function in self._adopt(tool) if isinstance(tool, Toolset) else [tool]:
                self._add(function)

    def _adopt(self, original: Toolset) -> list[Callable[..., Any]]:
        # Its fields are copied, so rollouts share no state even if the task hands each the same object.
        toolset = original.model_copy(update=copy.deepcopy(vars(original)))
        if self._toolsets.setdefault(toolset.__toolset_name__, toolset) is not toolset:
            raise ToolServerError(f"Two toolsets are named {toolset.__toolset_name__}. Give one class another name.")
        return [getattr(toolset, method) for method in marked(type(toolset), "tool")]

    def _add(self, function: Callable[..., Any]) -> None:
        try:
            interface = interface_of(function)
        except Exception as error:
            name = getattr(function, "__qualname__", repr(function))
            raise ToolServerError(f"{name} cannot be a tool: {error}") from None
        spec, copies = interface.spec, 1
        while spec.name in self._functions:
            copies += 1
            spec = spec.model_copy(update={"name": f"{interface.spec.name}_{copies}"})
        self._functions[spec.name] = function, interface
        self.specs.append(spec)
        self.needs_sandbox |= interface.needs_sandbox

    def state(self) -> dict[str, Json]:
        try:
            return {name: toolset.model_dump(mode="json", warnings=False) for name, toolset in self._toolsets.items()}
        except ValueError as error:
            raise ToolServerError(f"A toolset's fields must be JSON: {error}") from None

    async def call(self, call: ToolCall) -> Message:
        timeout = asyncio.timeout(self._deadline)
        try:
            if call.name not in self._functions:
                raise BadCall(f"There is no tool named {call.name}. {nearest(call.name[:100], self._functions)}")
            function, interface = self._functions[call.name]
            arguments = interface.parse(call.arguments) | ({"sandbox": self.sandbox} if interface.needs_sandbox else {})
            stateful = isinstance(getattr(function, "__self__", None), Toolset)  # so parallel calls lose no update
            async with timeout, self._turn if stateful else nullcontext():
                result = await call_user(function, **arguments)
            return Message(role="tool", tool_call_id=call.id, content=content_of(result))
        except RolloutError as error:
            self.failure = error
            raise
        except BadCall as error:
            problem = str(error)
        except Exception as error:
            problem = f"The tool gave no result within {self._deadline:g} s." if timeout.expired() else describe(error)
        return Message(role="tool", tool_call_id=call.id, content=f"Error: {problem[:_LONGEST_ERROR]}", is_error=True)
