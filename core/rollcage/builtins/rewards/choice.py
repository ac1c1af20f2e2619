"""`choice`: which letter a reply picks. One that names several picks none."""

import re
import string

import rollcage as rc
from rollcage.builtins.rewards.answer import AnswerReward, boxed, tidy
from rollcage.errors import UsageError

_EDGE = 2000  # characters at each end of a reply that are searched

_LETTER = r"(?<![\w'\u2019-])([A-Z])(?![\w'\u2019-])"
_ALONE = re.compile(r"[\W_]*(?:text(?:bf)?\W+)?([A-Za-z])[\W_]*")
_STATED = re.compile(rf"(?i:answer)(?i: is| would be)?[\s:=*(\[$\"']{{1,8}}(?i:option |choice )?{_LETTER}")
_ALTERNATIVE = re.compile(
    r"[)\]*.]{0,3}\s{0,3}(?:,|/|&|or\b|and\b)[\s(*]{0,4}(?:or |and )?[A-Z](?![\w'\u2019])(?! [a-z])"
)
_LABEL = re.compile(r"^[ \t(*\[]{0,8}([A-Z])[).:\]]", re.MULTILINE)
_WORD = re.compile(r"\b(?:I|(?<![a-z,] )A) (?!(?:is|or|and|because|since|as|which)\b)(?=[a-z])")  # pronoun, article
_ENDING = re.compile(r"answer(?: is| would be)?[\s:=*]{1,8}([^\n]{1,200}?)[\s.*]{0,8}\Z", re.IGNORECASE)
_DENIED = re.compile(r"(?i:\bnot|n't|\bexcept)(?i: be| option| choice)? [(*]{0,3}[A-Z](?![\w'\u2019-])")


class Choice(AnswerReward):
    """The answer is a letter, or the text of one of the task's `choices`."""

    def check_answer(self, answer: str, task: rc.Task) -> None:
        if _letter_of(answer, task) is None:
            raise UsageError(f"the answer {answer!r:.80} is neither a choice's letter nor its text.")

    def matches(self, reply: str, answer: str, task: rc.Task) -> bool:
        return picked(reply, task) == _letter_of(answer, task)


def picked(reply: str, task: rc.Task) -> str | None:
    if len(reply) > 2 * _EDGE:
        reply = f"{reply[:_EDGE]}\n{reply[-_EDGE:]}"
    reply = boxed(reply) or reply
    ending = _ENDING.search(reply, max(0, reply.lower().rfind("answer")))
    for whole in (reply, reply.rstrip("."), *(ending.groups() if ending else ())):
        if letter := _letter_of(whole, task):
            return letter
    for choice in _choices(task):  # the C of "vitamin C" picks nothing
        if re.search(r"\w\W+[a-z]\b|\b[a-z]\W+\w", choice):
            reply = re.sub(re.escape(choice), "it", reply, flags=re.IGNORECASE)
    reply = _DENIED.sub("", _WORD.sub("", reply))
    if stated := list(_STATED.finditer(reply)):
        return None if _ALTERNATIVE.match(reply, stated[-1].end()) else stated[-1][1]
    labels = set(_LABEL.findall(reply))
    letters = labels if len(labels) == 1 and len(set(re.findall(r"\b([A-Z])[).:]\s", reply))) <= 1 else None
    letters = letters or set(re.findall(_LETTER, reply))
    return letters.pop() if len(letters) == 1 else None


def _choices(task: rc.Task) -> list[str]:
    return [tidy(str(choice)).casefold() for choice in getattr(task, "choices", None) or ()]


def _by_text(text: str, task: rc.Task) -> str | None:
    choices = _choices(task)[:26]
    return string.ascii_uppercase[choices.index(text.casefold())] if text.casefold() in choices else None


def _letter_of(answer: str, task: rc.Task) -> str | None:
    alone = len(answer) <= 40 and _ALONE.fullmatch(answer)
    if alone and alone[1].upper() in string.ascii_uppercase[: len(_choices(task)) or None]:
        return alone[1].upper()
    return _by_text(answer, task)
