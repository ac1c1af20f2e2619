"""`exact`, `contains` and `regex`."""

import re
from collections.abc import Iterator

from pydantic import field_validator

import rollcage as rc
from rollcage.builtins.rewards.answer import AnswerReward, answers
from rollcage.builtins.rewards.choice import letter_of
from rollcage.builtins.rewards.phrases import OR, PERHAPS
from rollcage.builtins.rewards.statements import stated_answers
from rollcage.contracts import Agents, Settings, in_thread
from rollcage.errors import RewardError, UsageError

REGEX_SECONDS = 10.0

_NEAR_MISS = "the reply has the answer among other words or in another case, which only the reward contains accepts"

# Scripts from Thai onwards put no space between words, or join particles to them.
_WORD_CHARACTER = r"[^\W\d_\u0e00-\u1cff\u2e80-\U0003ffff]"
_STYLED = re.compile(r"""\$+(.+?)\$+|\\\((.+)\\\)|\\text(?:bf)?\{(.+)\}|\*+(.+?)\*+|`(.+)`|["“'「](.+)["”'」]""")
_SENTENCE_END = re.compile(rf"[.!](?=\s|$)(?!\s+(?:{OR}|{PERHAPS}))|(?:です|입니다)?(?:。|\.?$)|\n")


class Exact(AnswerReward):
    """The reward for a reply that is the answer, or states it and nothing else as its answer."""

    class Config(Settings):
        ignore_case: bool = False

    config: Config

    def compare(self, reply: str, answer: str, task: rc.Task) -> tuple[bool, str]:
        fold = str.casefold if self.config.ignore_case else str
        wanted = {fold(answer)}
        if getattr(task, "choices", None) and (letter := letter_of(answer, task)):
            wanted.add(fold(letter))  # the prompt asks for it
        if fold(reply) in wanted:
            return True, reply
        readings = next((_readings(statement) for statement in stated_answers(reply)), [reply])
        matching = [reading for reading in readings if fold(reading) in wanted]
        return bool(matching), (matching or readings)[0]

    def verdict(self, reply: str, task: rc.Task) -> rc.Score:
        score = super().verdict(reply, task)
        if score.value or getattr(task, "choices", None) or not all(answers(task) or [""]):
            return score
        nearly = Contains(Contains.Config()).verdict(reply, task).value
        return score.model_copy(update={"cause": _NEAR_MISS}) if nearly else score


def _readings(statement: rc.StatedAnswer) -> list[str]:
    """The statement without the sentence's full stop and styling, and with them, since an answer may have its own."""
    text = statement.text
    sentences = [] if statement.enclosed else [_SENTENCE_END.split(text, maxsplit=1)[0], text.removesuffix(".")]
    readings = []
    for reading in [*sentences, text]:
        styled = _STYLED.fullmatch(reading)
        readings += [styled[styled.lastindex or 0].strip(), reading] if styled else [reading]
    return readings


class Contains(AnswerReward):
    """The reward for a reply that holds the answer as whole words. Where it states an answer, only that counts."""

    class Config(Settings):
        ignore_case: bool = True

    config: Config

    def compare(self, reply: str, answer: str, task: rc.Task) -> tuple[bool, str]:
        fold = str.casefold if self.config.ignore_case else str
        # An answer such as "Answer: 7" or "\boxed{7}" asks for the statement's own form.
        stated = [] if stated_answers(answer) else stated_answers(reply)
        searched = stated[0].text if stated else reply
        right = re.search(_whole(fold(answer)), fold(searched)) is not None
        return right, answer if right and not stated else searched


def _whole(answer: str) -> str:
    """A pattern for the answer where it is neither part of a word or a number, nor denied, nor one of two guesses."""
    before = after = ""
    if answer[0].isdigit():  # 7 is not in 17, 0.7 or -7, but it is in 5-7
        before = r"(?<!\d)(?<!\d[.,/])(?<!(?<![\w)])[-\u2212.])"
    elif re.match(_WORD_CHARACTER, answer[0]):
        before = rf"(?<!{_WORD_CHARACTER})"
    if answer[-1].isdigit():
        after = r"(?![.,/]?\d)"
    elif re.match(_WORD_CHARACTER, answer[-1]):
        after = rf"(?!{_WORD_CHARACTER}|['\u2019]t\b)"
    return rf"(?<!\bnot )(?<!n't )(?<!\bor ){before}{re.escape(answer)}{after}(?! or )"


class Regex(AnswerReward):
    """The reward for a reply that matches a regular expression.

    With no `pattern`, each answer is one. With a pattern, the group in its last match must be the answer.
    """

    class Config(Settings):
        pattern: str | None = None
        ignore_case: bool = False

        @field_validator("pattern")
        @classmethod
        def _compiles(cls, pattern: str | None) -> str | None:
            try:
                re.compile(pattern or "")
            except re.error as error:
                raise ValueError(f"not a regular expression: {error}") from None
            return pattern

    config: Config

    def admit(self, task: rc.Task) -> None:
        if not self.config.pattern or getattr(task, "answer", None) is not None:
            super().admit(task)

    def check_answer(self, answer: str, task: rc.Task) -> None:
        try:
            re.compile(self.config.pattern or answer)
        except re.error as error:
            raise UsageError(f"the answer {answer!r:.80} is not a regular expression: {error}") from None

    async def score(self, task: rc.Task, trace: rc.Trace, agents: Agents) -> rc.Score:
        try:  # a pattern can take ages on some replies, and `re` could be neither timed out nor kept off the loop
            return await in_thread(self.verdict, trace.last_reply, task)
        except TimeoutError:
            raise RewardError(f"the pattern took more than {REGEX_SECONDS:g} s on this reply. Simplify it.") from None

    def compare(self, reply: str, answer: str, task: rc.Task) -> tuple[bool, str]:
        if not (self.config.pattern and answer):
            first = next(self._find(self.config.pattern or answer, reply), None)
            return first is not None, (first and first[0]) or reply
        found = [match[match.lastindex or 0].strip() for match in self._find(self.config.pattern, reply)]
        fold = str.casefold if self.config.ignore_case else str
        return (fold(found[-1]) == fold(answer), found[-1]) if found else (False, "")

    def _find(self, pattern: str, reply: str) -> Iterator[re.Match[str]]:
        import regex

        flags = regex.IGNORECASE if self.config.ignore_case else 0
        yield from regex.finditer(pattern, reply, flags, concurrent=True, timeout=REGEX_SECONDS)
