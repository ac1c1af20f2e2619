"""Tools, a toolset with state, a stop condition and a metric."""

import json

import rollcage as rc
from rollcage.contracts import Tools
from rollcage.records import ToolCall


@rc.tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


class Counter(rc.Toolset):
    total: int = 0

    @rc.tool
    def bump(self, by: int) -> int:
        """Raise the counter, and return its new value."""
        self.total += by
        return self.total


class Count(rc.Task):
    goal: int

    def tools(self):
        return [add, Counter()]

    @rc.stop
    def overshot(self, trace: rc.Trace) -> bool:
        return trace.state["counter"]["total"] > self.goal

    @rc.reward
    def reached(self, trace: rc.Trace) -> bool:
        return trace.state["counter"]["total"] == self.goal

    @rc.metric
    def calls(self, trace: rc.Trace) -> int:
        return len(trace.tool_calls)

    @rc.solution
    async def solve(self, tools: Tools) -> None:
        await tools.call(ToolCall(id="1", name="bump", arguments=json.dumps({"by": self.goal})))


@rc.taskset
def counting(n: int = 10):
    for i in range(1, n + 1):
        yield Count(prompt=f"Bring the counter to the sum of {i} and {i * 3}.", goal=i * 4)
