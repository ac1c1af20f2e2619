"""The process that holds the package. It answers each JSON line on stdin with one on stdout."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from rollcage.errors import UsageError, describe
from rollcage_benchmarks.gym.generators import generate
from rollcage_benchmarks.gym.scoring import score

_SECONDS_TO_GENERATE = 120


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some generators print
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for line in sys.stdin.buffer:
        print(json.dumps(_answer(**json.loads(line))), file=replies, flush=True)


def _answer(reply: str | None = None, seconds: float = 0, **puzzle: Any) -> dict[str, Any]:
    try:
        with _limit(signal.ITIMER_VIRTUAL, _SECONDS_TO_GENERATE):
            dataset, entry = generate(**puzzle)
    except UsageError as error:
        return {"refused": str(error)}
    except Exception as error:
        return {"failed": describe(error)}
    result = {"question": entry["question"], "answer": None if entry["answer"] is None else str(entry["answer"])}
    if reply is not None:
        with _limit(signal.ITIMER_PROF, seconds):
            result["score"], result["reason"] = score(puzzle["generator"], dataset, entry, reply)
    return result


@contextlib.contextmanager
def _limit(timer: int, seconds: float) -> Iterator[None]:
    """End the process after this much CPU time. Each timer has its own signal, which tells the parent which it was."""
    signal.setitimer(timer, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)


if __name__ == "__main__":
    main()
