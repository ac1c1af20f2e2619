"""`number`: the boxed or else the last number of a reply, compared as a number."""

import re
from fractions import Fraction

from pydantic import Field

import rollcage as rc
from rollcage.builtins.rewards.answer import AnswerReward, boxed
from rollcage.contracts import Settings
from rollcage.errors import UsageError

_LONGEST = 1000  # digits; Python's arithmetic is quadratic in them
_TAIL = 20_000  # characters at the end of a reply that are searched

_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d{1,3}(?!\d))?|(?<![\w.])\.\d+"
# A minus after a digit, a letter or a bracket is a subtraction or a hyphen.
_NUMBER = re.compile(
    r"(?P<minus>(?<![A-Za-z\d)\]-])-[$€£¥]?)?(?:(?<![\d.,])(?P<whole>\d{1,3}) (?=\d{1,2}/\d))?"
    rf"(?P<top>{_DECIMAL})(?:/(?P<bottom>{_DECIMAL}))?"
)
_FRACTION = re.compile(r"(-?)\\[dt]?frac\s*(?:\{\s*(-?[\d.,]+)\s*\}|(\d))\s*(?:\{\s*([\d.,]+)\s*\}|(\d))")
# What makes a number only a part of an expression, such as a root, a power or a multiple of pi.
_BEFORE_A_PART = re.compile(r"(?:\^|√|sqrt|\\(?:ln|log|exp|sin|cos|tan)|\}\{|(?:pi|π)\s?/)\s?[{(]?\Z")
_AFTER_A_PART = re.compile(r"\s?(?:\\pi|π|\\sqrt|√)|\^(?!\{?\\circ)|[²³]|\}\{|[xyzi]\b")
_SCALED = re.compile(r"\d\s?(?:hundred|thousand|[mb]illion|trillion)", re.IGNORECASE)
_SPACED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?: \d{3})+(?![\d/])")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\{,\}|\\,|,\\!|[\u00a0\u2009\u202f'\u2019])(?=\d{3}(?!\d))")
_UNIT_POWER = re.compile(r"(?<=[a-w])(?<!\\pi)\}?\^\{?[23]\}?")  # as in cm^2
_DECIMAL_COMMA = re.compile(r"(?:-?\d{1,3}(?:\.\d{3})+,\d+|-?0,\d+|-?\d+,(?:\d{1,2}|\d{4,}))")


class Number(AnswerReward):
    class Config(Settings):
        tolerance: float = Field(default=0, ge=0)
        """Relative to the answer."""

    config: Config

    def check_answer(self, answer: str, task: rc.Task) -> None:
        if expected(answer) is None:
            raise UsageError(f"the answer {answer!r:.80} is not one number. Correct it, or choose another --reward.")

    def matches(self, reply: str, answer: str, task: rc.Task) -> bool:
        inside = boxed(reply)
        text = inside or reply
        if _DECIMAL_COMMA.fullmatch(answer) or _DECIMAL_COMMA.fullmatch(text.rstrip(".")):
            text = _with_points(text[-_TAIL:])
        found, wanted = numbers(text), expected(answer)
        if inside and len(set(found)) > 1 and "=" not in inside:
            return False  # several guesses, or an expression that the last number does not stand for
        if not found or found[-1] is None or wanted is None:
            return False
        return abs(found[-1] - wanted) <= abs(wanted) * Fraction(self.config.tolerance)


def expected(answer: str) -> Fraction | None:
    """An answer may be a worked solution that ends in `#### 18` or holds a box."""
    answer = boxed(answer) or answer.rpartition("####")[2].strip()
    found = numbers(_with_points(answer) if _DECIMAL_COMMA.fullmatch(answer) else answer)
    return found[0] if len(found) == 1 and not _SCALED.search(answer) else None


def numbers(text: str) -> list[Fraction | None]:
    """Each number in the text. None stands for one that has no value of its own, such as 1/0 or the 2 of a root."""
    text = text[-_TAIL:].replace("\u2212", "-").replace("\u2013", "-").replace("\\$", "$")
    text = _SPACED.sub(lambda match: match[0].replace(" ", ","), _THIN_SPACE.sub(",", _UNIT_POWER.sub("", text)))
    text = _FRACTION.sub(lambda m: f" {m[1]}{m[2] or m[3]}/{m[4] or m[5]}", text)
    return [_value(match) for match in _NUMBER.finditer(text)]


def _with_points(text: str) -> str:
    return _DECIMAL_COMMA.sub(lambda match: match[0].replace(".", "").replace(",", "."), text)


def _value(match: re.Match[str]) -> Fraction | None:
    text, start, end = match.string, match.start(), match.end()
    if (
        end - start > _LONGEST
        or _BEFORE_A_PART.search(text, max(0, start - 8), start)
        or _AFTER_A_PART.match(text, end)
    ):
        return None
    top, bottom = (Fraction(digits.replace(",", "")) for digits in (match["top"], match["bottom"] or "1"))
    if not bottom:
        return None
    size = int(match["whole"] or 0) + top / bottom
    return -size if match["minus"] else size
