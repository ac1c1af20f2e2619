"""Fitting a request's body to a server's rules, and amending it when the server refuses something optional."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from rollcage.builtins.providers.paths import paths_in, without
from rollcage.builtins.providers.rules import Rules
from rollcage.builtins.providers.token_limits import context_left, reply_limit
from rollcage.errors import ProviderError
from rollcage.records import Json

MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

_FEWEST_TOKENS = 16  # OpenAI refuses to be asked for fewer
_SMALLEST_BUDGET = 1024  # Anthropic's
_BUDGETS = {"minimal": 1024, "low": 4096, "medium": 8192, "high": 16_384, "xhigh": 32_768, "max": 32_768}

_REFUSAL = re.compile(
    r"unsupported|not (currently )?support|unknown (name|field|param|arg)|unrecognized|extra inputs are not permitted"
    r"|not enabled|is deprecated|must be one of|cannot both be specified",
    re.IGNORECASE,
)
_NO_ADAPTIVE_THINKING = re.compile(r"adaptive thinking is not supported|does not support the effort parameter")
_ABOUT_THE_REPLY = re.compile(r"max_\w*tokens|\d output tokens|(in|for) the completion")
_ABOUT_THE_HISTORY = re.compile(r"\b(messages|input)\W{1,3}\d")
# Without one of these, the model would be asked something else. That holds at any depth.
_ESSENTIAL = {
    *("model", "messages", "input", "instructions", "system", "stream", "stop", "stop_sequences"),
    *("tools", "tool_choice", "functions", "function_call", "function", "name"),
    *("response_format", "json_schema", "text", "output_config", "format"),
    *("type", "role", "content", "id", "tool_calls", "tool_call_id", "call_id", "arguments", "output"),
}
# Any other field of a tool may define it or restrict it, as the domains of a web search do.
_OPTIONAL_IN_A_TOOL = {"strict", "cache_control", "eager_input_streaming"}


class Draft:
    """One request's body, from the first time that it is sent until the server takes it."""

    def __init__(
        self,
        written: Json,
        rules: Rules,
        required: set[str],
        users_fields: Callable[[], set[str]],
        essential: frozenset[str] = frozenset(),
    ) -> None:
        """`required` has the fields that the dialect always sends, and `essential` those that it cannot do without.

        `users_fields` gives the paths that the user's own settings fill. Those are never dropped or lowered.
        """
        self.rules = rules
        """With what the refusals so far have shown."""
        self.body = written
        self.notes: list[str] = []
        """How `body` differs from what was written."""
        self._written = written
        self._required = required
        self._essential = essential
        self._users_fields = users_fields
        self._context_left: int | None = None
        self._unlimited = False
        self._fit()

    def amend(self, error: ProviderError) -> bool:
        """Change `body` to meet this refusal. Returns False if nothing that is ours to change would help."""
        if error.fault not in ("request", "context"):
            return False
        message = str(error)
        limit = reply_limit(message)
        if limit is not None:
            self.rules = replace(self.rules, max_tokens=limit)
        elif error.fault == "context":
            self._make_room(message)
        elif _NO_ADAPTIVE_THINKING.search(message) and _is_adaptive(self.body):
            self.rules = replace(self.rules, thinking_budget=True)
        elif _REFUSAL.search(message) and (path := self._refused_field(message)):
            self.rules = replace(self.rules, omits=self.rules.omits | {path})
        refused = self.body
        self._fit()
        return self.body != refused

    def _make_room(self, message: str) -> None:
        left = context_left(message)
        if left is None and _ABOUT_THE_REPLY.search(message):  # it blames the reply's length, but names no sizes
            if "max_tokens" in self._required:
                left = self.body["max_tokens"] // 2
            else:
                self._unlimited = True  # a server that is given no limit allows what is left
        if left is not None and left >= _FEWEST_TOKENS:
            self._context_left = left

    @cached_property
    def _users(self) -> set[str]:
        return {self.rules.renames.get(path, path) for path in self._users_fields()}

    def _may_drop(self, path: str) -> bool:
        if path == "output_config.effort" and self.rules.thinking_budget:  # the budget stands for it
            return not _is_adaptive(self.body)
        return path not in self._users

    def _fit(self) -> None:
        """Make `body` and `notes` afresh from what was written."""
        rules = self.rules
        self.body, self.notes = self._written, []
        if rules.renames:
            self.body = {rules.renames.get(key, key): value for key, value in self.body.items()}
        if rules.max_tokens or self._context_left or self._unlimited:
            self._lower_max_tokens()
        if "thinking" in self.body:
            self._fit_thinking()
        if rules.omits or rules.message_fields is not None:
            self._omit_fields()

    def _omit_fields(self) -> None:
        for path in sorted(self.rules.omits | self._foreign_message_fields()):
            shorter = without(self.body, path)
            if shorter is self.body or not self._may_drop(path):
                continue
            self.body = shorter
            if path != "stream_options":  # which is ours, and changes no reply
                self.notes.append(f"the server does not take {path}, so it was not sent")

    def _foreign_message_fields(self) -> set[str]:
        taken = self.rules.message_fields
        if taken is None:
            return set()
        return {f"messages.{key}" for message in self.body.get("messages", ()) for key in message if key not in taken}

    def _lower_max_tokens(self) -> None:
        most = min(filter(None, (self.rules.max_tokens, self._context_left)), default=None)
        for name in MAX_TOKENS_FIELDS:
            asked = self.body.get(name)
            if not asked or not self._may_drop(name):
                continue
            if self._unlimited:
                self.body = without(self.body, name)
            elif most and asked > most:
                self.body = self.body | {name: most}
            else:
                continue
            self.notes.append(f"{name} = {asked} did not fit the model, so the reply was limited to what does")

    def _fit_thinking(self) -> None:
        """A budget must be less than `max_tokens`, and leave room for the answer."""
        most = self.body.get("max_tokens") or 0
        lowered = 0 < most < (self._written.get("max_tokens") or 0)
        largest = max(_SMALLEST_BUDGET, most * 3 // 4)
        effort = (self.body.get("output_config") or {}).get("effort", "high")
        match self.body["thinking"]:
            case {"type": "adaptive"} if self.rules.thinking_budget and effort in _BUDGETS:
                thinking = {"type": "enabled", "budget_tokens": min(_BUDGETS[effort], largest)}
            case {"budget_tokens": int(budget)} as asked if lowered and budget >= most and self._may_drop("thinking"):
                thinking = asked | {"budget_tokens": largest}
            case _:
                return
        self.body = self.body | {"thinking": thinking}
        self.notes.append(f"the model's thinking was given a budget of {thinking['budget_tokens']} tokens")

    def _refused_field(self, message: str) -> str | None:
        """The optional field that the message names first."""
        in_history = bool(_ABOUT_THE_HISTORY.search(message))
        mentions = []
        for path in paths_in(self.body):
            if path.rpartition(".")[2] in self._essential:
                continue
            if not _is_optional(path) or path.startswith(("messages.", "input.")) != in_history:
                continue
            if mention := _mention(path, message):
                mentions.append((mention.start(), -len(mention[0]), path.count("."), path))
        if not mentions:
            return None
        path = min(mentions)[-1]
        return path if self._may_drop(path) else None


def _is_optional(path: str) -> bool:
    name = path.rpartition(".")[2]
    return name in _OPTIONAL_IN_A_TOOL if path.startswith(("tools.", "functions.")) else name not in _ESSENTIAL


def _is_adaptive(body: Json) -> bool:
    thinking = body.get("thinking")
    return isinstance(thinking, dict) and thinking.get("type") == "adaptive"


def _mention(path: str, message: str) -> re.Match[str] | None:
    """Servers name a field by its path or its last part, some in camel case, and some call reasoning thinking."""
    names = [path, path.rpartition(".")[2], *(["thinking"] if path == "reasoning_effort" else [])]
    spellings = "|".join(re.escape(name).replace("_", "_?") for name in names)
    return re.search(rf"(?<![\w-])(?:{spellings})(?![\w-])", message, re.IGNORECASE)
