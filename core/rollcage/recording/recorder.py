"""Turning what happens in one rollout into events."""

import time
from collections.abc import Callable

from rollcage.events import Event, StepBegan, StepEnded, ToolCallBegan, ToolCallEnded, TurnBegan, TurnEnded
from rollcage.records import Node, Phase, ToolCall, ToolTime, Trace, Turn
from rollcage.records.nodes import gained


class Recorder:
    """The source of one rollout's events. Each carries only what its trace has gained since the one before."""

    def __init__(self, trace: Trace, episode: str, position: int, emit: Callable[[Event], None]) -> None:
        """`position` is the trace's place among those of the episode with this id."""
        self.trace = trace
        self._episode = episode
        self.position = position
        self._emit = emit
        self._step: Phase | None = None
        self._nodes_told = 0
        self._tools_told = 0

    def step(self, step: Phase | None) -> None:
        """End the present step, and begin this one."""
        now = time.time()
        if self._step:
            self._emit(StepEnded(self._episode, now, self.position, self._step, self.trace.error))
        if step:
            self._emit(StepBegan(self._episode, now, self.position, self.trace.agent, step, self.trace.training))
        self._step = step

    def turn_began(self) -> float:
        """Returns the time."""
        now = time.time()
        self._emit(TurnBegan(self._episode, now, self.position, self._new_nodes()))
        return now

    def turn_ended(self, turn: Turn) -> None:
        self.trace.turns.append(turn)
        tools = self.trace.tools[self._tools_told :]
        self._tools_told += len(tools)
        self._emit(TurnEnded(self._episode, time.time(), self.position, self._new_nodes(), tools, turn))

    def tool_began(self, call: ToolCall) -> float:
        """Returns the time."""
        now = time.time()
        self._emit(ToolCallBegan(self._episode, now, self.position, call))
        return now

    def tool_ended(self, call: ToolCall, started: float, failed: bool) -> None:
        timed = ToolTime(id=call.id, name=call.name, started=started, ended=time.time(), failed=failed)
        self.trace.tool_times.append(timed)
        self._emit(ToolCallEnded(self._episode, timed.ended, self.position, timed))

    def _new_nodes(self) -> list[Node]:
        nodes = gained(self.trace.nodes, self._nodes_told)
        self._nodes_told += len(nodes)
        return nodes
