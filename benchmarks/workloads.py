"""The workloads, written as a user would write them: plain sync rewards and tools."""

from collections.abc import Callable, Iterator
from itertools import count

import rollcage as rc


@rc.tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


class Repeat(rc.Task):
    @rc.reward
    def exact(self, trace: rc.Trace) -> bool:
        return trace.last_reply == self.prompt


class AddThenRepeat(Repeat):
    def tools(self) -> list[Callable[..., int]]:
        return [add]


@rc.taskset
def one_turn() -> Iterator[Repeat]:
    return (Repeat(prompt=str(number)) for number in count())


@rc.taskset
def with_tools() -> Iterator[AddThenRepeat]:
    return (AddThenRepeat(prompt=str(number)) for number in count())
