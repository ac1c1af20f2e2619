"""The process that holds `math-verify`. It answers each line of JSON with another, and ends with its input."""

import contextlib
import json
import logging
import math
import re
import resource
import signal
import sys
from decimal import Decimal
from typing import Any

import math_verify

MEMORY = 4 << 30

_E_NOTATION = re.compile(r"(?<![\w.])\d{1,30}(?:\.\d{1,30})?[eE][-+]?\d{1,3}(?![\w^]|\.\d)")


def check(answers: list[str], reply: str, seconds: float) -> dict[str, Any]:
    expected = []
    for answer in answers:
        answer = answer.rpartition("####")[2].strip()
        marked = any(sign in answer.replace("\\$", "") for sign in ("$", "\\boxed", "\\(", "\\["))
        if not (parsed := (marked and _readings(answer)) or _readings(f"\\boxed{{{answer}}}")):
            return {"error": f"the answer {answer!r:.80} cannot be read as mathematics"}
        expected += parsed
    signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process, even inside a long multiplication
    found = _readings(reply)
    right = any(_same(answer, given) for answer in expected for given in found)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {"value": right, "reason": f"read as {found[0][-1]!s:.200}" if found else "no answer was found"}


def _readings(text: str) -> list[list[Any]]:
    """2e-3 is 0.002. Inside a box it may also mean 2e less 3."""
    expanded = _E_NOTATION.sub(lambda number: f"{Decimal(number[0]):f}", text)
    texts = [expanded, text] if expanded != text and "\\boxed" in text else [expanded]
    return list(filter(None, map(_parse, texts)))


def _same(answer: list[Any], given: list[Any]) -> bool:
    """To six decimal places, and more for numbers so small that this would leave under four digits."""
    values = [_value(answer[0]), _value(given[0])]
    if all(map(math.isfinite, values)) and math.isclose(*values, rel_tol=1e-14) and "." in f"{answer[-1]}{given[-1]}":
        return True  # in binary, 6.02 times 10^23 is not a round number
    places = max([6, *(3 - math.floor(math.log10(abs(value))) for value in values if 0 < abs(value) < 1)])
    exact = max(15, places)
    return bool(math_verify.verify(answer, given, float_rounding=places, numeric_precision=exact, timeout_seconds=None))


def _value(parsed: Any) -> float:
    with contextlib.suppress(Exception):  # SymPy fails in many ways, and a crash would be a way out of a bad score
        if parsed.is_number:
            return float(parsed)
    return math.nan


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
