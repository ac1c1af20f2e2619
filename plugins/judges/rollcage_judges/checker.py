"""The process that holds `math-verify`. It answers each line of JSON with another, and ends with its input."""

import contextlib
import json
import logging
import resource
import signal
import sys
from typing import Any

import math_verify

MEMORY = 4 << 30


def check(answers: list[str], reply: str, seconds: float) -> dict[str, Any]:
    expected = []
    for answer in answers:
        answer = answer.rpartition("####")[2].strip()
        marked = any(sign in answer.replace("\\$", "") for sign in ("$", "\\boxed", "\\(", "\\["))
        if not (parsed := (marked and _parse(answer)) or _parse(f"\\boxed{{{answer}}}")):
            return {"error": f"the answer {answer!r:.80} cannot be read as mathematics"}
        expected.append(parsed)
    signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process, even inside a long multiplication
    found = _parse(reply)
    right = any(math_verify.verify(answer, found, timeout_seconds=None) for answer in expected)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {"value": right, "reason": f"read as {found[-1]!s:.200}" if found else "no answer was found"}


def _parse(text: str) -> list[Any]:
    return list(math_verify.parse(text, parsing_timeout=None))


def main() -> None:
    logging.disable()
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    math_verify.verify(_parse("$x^2/2$"), _parse("0.5"), timeout_seconds=None)  # so that no reply pays for the imports
    for line in sys.stdin.buffer:
        print(json.dumps(check(**json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
