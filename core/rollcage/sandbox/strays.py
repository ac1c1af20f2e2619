"""Ending the commands of a guest that ran on this machine and has died, so that it cannot end them itself."""

import contextlib
import signal
from pathlib import Path

from rollcage.sandbox.guest import MARK, signal_each


def kill(mark: str) -> None:
    """Finds them by the mark in their environment, which only Linux shows."""
    victims: set[int] = set()
    while fresh := _marked(f"{MARK}={mark}".encode()) - victims:
        victims |= fresh
        signal_each(fresh, signal.SIGSTOP)
    signal_each(victims, signal.SIGKILL)


def _marked(variable: bytes) -> set[int]:
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(entry.startswith(variable) for entry in (process / "environ").read_bytes().split(b"\0")):
                found.add(int(process.name))
    return found
