"""What a command costs, with every process that it starts. Linux only."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36


class Finding(NamedTuple):
    """One figure of a row of the table."""

    label: str
    value: float


@dataclass(frozen=True)
class Cost:
    """What one command took, in seconds and bytes, and what it printed."""

    cpu: float
    wall: float
    peak_bytes: int
    """Of its largest process."""
    output: str


def measure(
    command: Sequence[str | Path],
    folder: Path,
    env: Mapping[str, str] | None = None,
    meanwhile: Callable[[int], None] | None = None,
    status: int = 0,
) -> Cost:
    """`meanwhile` gets the process's id while it runs. No other child of this process may end in that time."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # or what it does not wait for would go uncounted
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        variables = {**os.environ, **(env or {})}
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )
        if meanwhile:
            meanwhile(process.pid)
        _, ending, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(ending)
        cpu = usage.ru_utime + usage.ru_stime
        while (orphan := os.wait4(-1, os.WNOHANG))[0]:
            cpu += orphan[2].ru_utime + orphan[2].ru_stime
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            words = output.read() + errors.read()
            raise RuntimeError(f"{command[0]} ended with status {process.returncode}: {words[-3000:]}")
        return Cost(cpu, wall, usage.ru_maxrss * 1024, output.read())
