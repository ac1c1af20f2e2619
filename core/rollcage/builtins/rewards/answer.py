"""What the built-in rewards share: the expected answers, and the part of a reply that counts."""

import re
import unicodedata
from abc import abstractmethod

import rollcage as rc
from rollcage.contracts import Agents, Reward
from rollcage.errors import UsageError

_THINKING_ENDS = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_THINKING_BEGINS = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_BRACES = re.compile(r"[{}]")


class AnswerReward(Reward):
    """Scores 1 if the reply matches the task's `answer`, or any of them where that is a list."""

    @abstractmethod
    def matches(self, reply: str, answer: str, task: rc.Task) -> bool: ...

    def check_answer(self, answer: str, task: rc.Task) -> None:
        """Raise `UsageError` if no reply could match it."""

    def admit(self, task: rc.Task) -> None:
        if not (given := answers(task)) or not all(given):
            raise UsageError("it has no `answer` for the reward to compare with.")
        for answer in given:
            self.check_answer(answer, task)

    async def score(self, task: rc.Task, trace: rc.Trace, agents: Agents) -> float:
        reply = answer_proper(trace.last_reply)
        return any(self.matches(reply, answer, task) for answer in answers(task))


def answers(task: rc.Task) -> list[str]:
    given = getattr(task, "answer", None)
    listed = given if isinstance(given, list | tuple | set | frozenset) else [] if given is None else [given]
    return [tidy(str(answer)) for answer in listed]


def tidy(text: str) -> str:
    """Evens out what a reader cannot see: outer space, line ends, and the two ways to write an accent."""
    return unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n"))


def answer_proper(reply: str) -> str:
    """The reply without its inline reasoning. Reasoning that never ends holds no answer."""
    return tidy(_THINKING_BEGINS.split(_THINKING_ENDS.split(reply)[-1], maxsplit=1)[0])


def boxed(text: str) -> str | None:
    """What the last `\\boxed{...}` holds."""
    _, found, rest = text.rpartition("\\boxed")
    if not found or not (rest := rest.lstrip()).startswith("{"):
        return None
    depth = 0
    for brace in _BRACES.finditer(rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[1 : brace.start()].strip() or None
    return None
