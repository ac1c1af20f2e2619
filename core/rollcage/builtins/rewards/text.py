"""`exact`, `contains` and `regex`."""

import asyncio
import re
from collections.abc import Iterator

from pydantic import field_validator

import rollcage as rc
from rollcage.builtins.rewards.answer import AnswerReward, answer_proper, answers
from rollcage.contracts import Agents, Settings
from rollcage.errors import RewardError, UsageError

REGEX_SECONDS = 10.0


class Exact(AnswerReward):
    class Config(Settings):
        ignore_case: bool = False

    config: Config

    def matches(self, reply: str, answer: str, task: rc.Task) -> bool:
        return reply.casefold() == answer.casefold() if self.config.ignore_case else reply == answer


class Contains(AnswerReward):
    class Config(Settings):
        ignore_case: bool = True

    config: Config

    def matches(self, reply: str, answer: str, task: rc.Task) -> bool:
        if self.config.ignore_case:
            reply, answer = reply.casefold(), answer.casefold()
        # 7 is not in 17 or in 7.5.
        before = r"(?<!\d)(?<!\d[.,])" if answer[0].isdigit() else ""
        after = r"(?![.,]?\d)" if answer[-1].isdigit() else ""
        return re.search(before + re.escape(answer) + after, reply) is not None


class Regex(AnswerReward):
    """With no `pattern`, each answer is one. With a pattern, the group in its last match must be the answer."""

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

    async def score(self, task: rc.Task, trace: rc.Trace, agents: Agents) -> float:
        try:  # a pattern can take ages on some replies, and `re` could be neither timed out nor kept off the loop
            return await asyncio.to_thread(self._verdict, answer_proper(trace.last_reply), task)
        except TimeoutError:
            raise RewardError(f"the pattern took more than {REGEX_SECONDS:g} s on this reply. Simplify it.") from None

    def _verdict(self, reply: str, task: rc.Task) -> bool:
        if self.config.pattern and getattr(task, "answer", None) is None:
            return next(self._find(self.config.pattern, reply), None) is not None
        return any(self.matches(reply, answer, task) for answer in answers(task))

    def matches(self, reply: str, answer: str, task: rc.Task) -> bool:
        if not self.config.pattern:
            return next(self._find(answer, reply), None) is not None
        found = [match[match.lastindex or 0].strip() for match in self._find(self.config.pattern, reply)]
        fold = str.casefold if self.config.ignore_case else str
        return bool(found) and fold(found[-1]) == fold(answer)

    def _find(self, pattern: str, reply: str) -> Iterator[re.Match[str]]:
        import regex

        flags = regex.IGNORECASE if self.config.ignore_case else 0
        yield from regex.finditer(pattern, reply, flags, concurrent=True, timeout=REGEX_SECONDS)
