"""The workloads, written as a user would write them: plain sync rewards and tools."""

from collections.abc import Callable, Iterator
from itertools import count

import rollcage as rc

# Ten seconds of CPU, and 1,000 files of 20 MB in all.
SETUP = """
import os, pathlib, time
os.mkdir("built")
for number in range(1000):
    pathlib.Path(f"built/{number}").write_bytes(os.urandom(20_000))
while time.process_time() < 10:
    sum(range(100_000))
"""


@rc.tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@rc.tool
def page(n: int) -> str:
    """Read a page."""
    return f"{n:>2000}".replace(" ", "x")


class Repeat(rc.Task):
    """A task whose right reply is its own prompt."""

    @rc.reward
    def exact(self, trace: rc.Trace) -> bool:
        return trace.last_reply == self.prompt


class Add(Repeat):
    """The same task, with a tool that gives a short result."""

    def tools(self) -> list[Callable[..., int]]:
        return [add]


class Page(Repeat):
    """The same task, with a tool that gives 2 kB."""

    def tools(self) -> list[Callable[..., str]]:
        return [page]


class Bash(rc.Task):
    """A task that needs a line written to a file in the sandbox."""

    @rc.reward
    async def noted(self, trace: rc.Trace, sandbox: rc.Sandbox) -> bool:
        result = await sandbox.exec(["bash", "-c", "grep -qx two notes"])
        return trace.last_reply == self.prompt and result.exit_code == 0


class CostlySetup(Bash):
    """The shell task, after a set-up of ten CPU-seconds."""

    async def setup(self, sandbox: rc.Sandbox) -> None:
        await sandbox.exec(["python3", "-c", SETUP])

    @rc.reward
    async def noted(self, trace: rc.Trace, sandbox: rc.Sandbox) -> bool:
        result = await sandbox.exec(["bash", "-c", "grep -qx two notes && test -s built/999"])
        return result.exit_code == 0


class Heavy(rc.Task):
    """A task whose reward spends much CPU in pure Python."""

    @rc.reward
    def laborious(self, trace: rc.Trace) -> bool:
        return sum(number * number for number in range(500_000)) > 0 and trace.last_reply == self.prompt


@rc.taskset
def endless(tool: str = "none") -> Iterator[rc.Task]:
    kind = {"add": Add, "page": Page, "bash": Bash, "costly-setup": CostlySetup, "heavy": Heavy}.get(tool, Repeat)
    return (kind(prompt=str(number)) for number in count())
