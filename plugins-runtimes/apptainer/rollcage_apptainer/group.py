"""Ending a box's process group, from any process.

Apptainer has no way to tie a box to its parent, and a guest that was frozen never sees its input close. The group
holds the box's first process, whose death ends all the others.
"""

import asyncio
import contextlib
import os
import signal
from pathlib import Path


def record(leader: int, path: Path) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended already
        path.write_text(_identity(leader))


async def kill(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, TimeoutError):
        if leader := _living(path):
            for child in _children(leader):  # the box's first process, even if it has left the group
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
            os.killpg(leader, signal.SIGKILL)
            async with asyncio.timeout(2):  # lest it write to a folder that is being removed
                while True:
                    os.killpg(leader, 0)
                    await asyncio.sleep(0.01)


def _living(path: Path) -> int | None:
    if path.stat().st_uid != os.geteuid():  # anyone can make a folder in /tmp
        return None
    recorded = path.read_text()
    number = recorded.partition(" ")[0]
    return int(number) if number.isdecimal() and _identity(int(number)) == recorded else None


def _children(pid: int) -> list[int]:
    try:
        return [int(word) for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()]
    except OSError:  # a thread ended meanwhile
        return []


def _identity(pid: int) -> str:
    """With its start time and the boot's id, which a later holder of the number cannot share."""
    started = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
    return f"{pid} {started} {Path('/proc/sys/kernel/random/boot_id').read_text()}"
