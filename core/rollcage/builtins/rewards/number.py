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
_NUMBER = re.compile(rf"(?P<minus>(?<![A-Za-z\d)\]-])-[$€£¥]?)?(?P<top>{_DECIMAL})(?:/(?P<bottom>{_DECIMAL}))?")
_FRACTION = re.compile(r"\\[dt]?frac\s*\{\s*(-?[\d.,]+)\s*\}\s*\{\s*([\d.,]+)\s*\}")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\{,\}|\\,|,\\!|[\u00a0\u2009\u202f'\u2019])(?=\d{3}(?!\d))")
_UNIT_POWER = re.compile(r"(?<=[a-z])\}?\^\{?[23]\}?")  # as in cm^2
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
        found, wanted = numbers(inside or reply), expected(answer)
        if inside and len(set(found)) > 1 and "=" not in inside:
            return False  # several guesses, or an expression that the last number does not stand for
        if not found or found[-1] is None or wanted is None:
            return False
        return abs(found[-1] - wanted) <= abs(wanted) * Fraction(self.config.tolerance)


def expected(answer: str) -> Fraction | None:
    """An answer may be a worked solution that ends in `#### 18` or holds a box."""
    answer = boxed(answer) or answer.rpartition("####")[2].strip()
    if _DECIMAL_COMMA.fullmatch(answer):
        answer = answer.replace(".", "").replace(",", ".")
    found = numbers(re.sub(r"(?<=\d) (?=\d{3}\b)", "", answer))
    return found[0] if len(found) == 1 else None


def numbers(text: str) -> list[Fraction | None]:
    """Each number in the text. None stands for one that has no value, such as 1/0."""
    text = text[-_TAIL:].replace("\u2212", "-").replace("\\$", "$")
    text = _FRACTION.sub(r"\1/\2", _THIN_SPACE.sub(",", _UNIT_POWER.sub("", text)))
    return [_value(match) for match in _NUMBER.finditer(text)]


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > _LONGEST:
        return None
    top, bottom = (Fraction(digits.replace(",", "")) for digits in (match["top"], match["bottom"] or "1"))
    return (-top if match["minus"] else top) / bottom if bottom else None
