"""`exact`, `contains` and `regex`."""

import re

from pydantic import field_validator

import rollcage as rc
from rollcage.builtins.rewards.answer import AnswerReward, answer_proper
from rollcage.contracts import Settings
from rollcage.errors import UsageError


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
            self._compile(self.config.pattern or answer)
        except re.error as error:
            raise UsageError(f"the answer {answer!r:.80} is not a regular expression: {error}") from None

    async def score(self, task: rc.Task, trace: rc.Trace) -> float:
        if self.config.pattern and getattr(task, "answer", None) is None:
            return self._compile(self.config.pattern).search(answer_proper(trace.last_reply)) is not None
        return await super().score(task, trace)

    def matches(self, reply: str, answer: str, task: rc.Task) -> bool:
        if not self.config.pattern:
            return self._compile(answer).search(reply) is not None
        found = [match[match.lastindex or 0].strip() for match in self._compile(self.config.pattern).finditer(reply)]
        fold = str.casefold if self.config.ignore_case else str
        return bool(found) and fold(found[-1]) == fold(answer)

    def _compile(self, pattern: str) -> re.Pattern[str]:
        return re.compile(pattern, re.IGNORECASE if self.config.ignore_case else 0)
