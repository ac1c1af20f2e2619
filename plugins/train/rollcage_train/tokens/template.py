"""The codec for any model: its own chat template."""

import json
import re
import time
from typing import NoReturn

import jinja2
from jinja2 import meta
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rollcage.errors import ProviderError, UsageError, describe, nearest
from rollcage.records import Json, Message, Reasoning, Request, Tokens, ToolCall
from rollcage_train.tokens.codec import Codec, cut, json_object, split_reasoning, tool_call
from rollcage_train.tokens.vocabulary import Vocabulary

_TOOL_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_GIVEN_BY_ROLLCAGE = {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"}
_NO_TOOLS = (
    "the model's chat template has no place for tools, and the task or its harness offers some. "
    "Choose a model that can call tools."
)


class Template(Codec):
    """A codec that uses the model's own chat template."""

    def __init__(self, vocabulary: Vocabulary, end_ids: list[int], context: int, source: str, variables: Json) -> None:
        super().__init__(vocabulary, end_ids, context)
        self._template = _compile(source, variables)
        self._end = vocabulary.pattern(end_ids)
        self._tags_calls = "<tool_call>" in source
        self._tags_thoughts = "<think>" in source or "</think>" in source

    def message(self, request: Request, prompt: list[int], completion: list[int]) -> Message:
        said = completion[:-1] if completion and completion[-1] in self.end_ids else completion
        text, thought = cut(self.vocabulary.decode(said), request.sampling.stop), ""
        opened = self.vocabulary.decode(prompt[-32:]).rstrip().endswith("<think>")
        if opened or self._tags_thoughts:
            thought, text = split_reasoning(text, opened=opened)
        calls: list[ToolCall] = []
        if request.tools and self._tags_calls:
            text, calls = _lift_calls(text)
            if "<tool_call>" in text:
                request.notes.append("A <tool_call> block held no JSON object with a name, so it stays as text.")
        elif request.tools:
            request.notes.append("This model's tool calls are not written as <tool_call> blocks, so they stay as text.")
        return Message(role="assistant", content=[*filter(None, [thought and Reasoning(text=thought), text]), *calls])

    def _render(self, messages: list[Json], tools: list[Json], notes: list[str]) -> list[int]:
        text = self._text(messages, tools)
        if tools and text == self._text(messages, []):
            error = ProviderError(_NO_TOOLS, "request")
            error.blame = "task"
            raise error
        if self._drops("tool_calls", messages, tools, text):
            raise ProviderError("its chat template has no place for the tool calls in this conversation.", "request")
        self._require_results(messages, tools, text)
        if self._drops("reasoning_content", messages, tools, text):
            notes.append("The chat template left earlier reasoning out of the prompt.")
        return self.vocabulary.encode(text)

    def _extend(
        self, messages: list[Json], tools: list[Json], count: int, earlier: Tokens, notes: list[str]
    ) -> list[int] | None:
        """A template may rewrite history, so the sample's end is found by counting end tokens, not by its text."""
        before = len(self._end.findall(self._text(messages[: count - 1], tools)))
        closed = len(self._end.findall(self._text(messages[:count], tools, to_answer=False)))
        text = self._text(messages, tools)
        ends = [*self._end.finditer(text)]
        if not before < closed <= len(ends):
            return None
        self._require_results(messages, tools, text)
        if self._drops("reasoning_content", messages, tools, text):
            notes.append("The prompt extends the sampled ids, so it keeps reasoning that the chat template would drop.")
        closer, *rest = self.vocabulary.encode(text[ends[closed - 1].start() :])
        was_cut = not self.ended(earlier.completion_ids, ())
        return [*earlier.prompt_ids, *earlier.completion_ids, *[closer] * was_cut, *rest]

    def _require_results(self, messages: list[Json], tools: list[Json], text: str) -> None:
        blank = [message | {"content": ""} if message["role"] == "tool" else message for message in messages]
        if any(m["role"] == "tool" and m["content"].strip() for m in messages) and text == self._text(blank, tools):
            raise ProviderError("its chat template has no place for the results of tools.", "request")

    def _drops(self, key: str, messages: list[Json], tools: list[Json], text: str) -> bool:
        bare = [{name: value for name, value in message.items() if name != key} for message in messages]
        return bare != messages and text == self._text(bare, tools)

    def _text(self, messages: list[Json], tools: list[Json], *, to_answer: bool = True) -> str:
        try:
            return self._template.render(messages=messages, tools=tools or None, add_generation_prompt=to_answer)
        except Exception as error:
            raise ProviderError(f"its chat template refused the conversation: {describe(error)}", "request") from error


def _lift_calls(text: str) -> tuple[str, list[ToolCall]]:
    """Lift out each `<tool_call>` block that names a tool. Any other stays in the text, as the model wrote it."""
    calls = []

    def lift(block: re.Match[str]) -> str:
        call = json_object(block[1])
        if isinstance(call, str) or not isinstance(call.get("name"), str):
            return block[0]
        calls.append(tool_call(call["name"], call.get("arguments", {})))
        return ""

    rest = _TOOL_CALL.sub(lift, text)
    return rest.strip() if calls else rest, calls


class _Generation(Extension):
    """A Jinja extension for `{% generation %}`, which marks text for trainers and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def check_arguments(source: str, arguments: Json) -> None:
    """Raises `UsageError` for an argument that the template never reads, which would silently do nothing."""
    if not arguments:
        return
    known = meta.find_undeclared_variables(_environment().parse(source)) - _GIVEN_BY_ROLLCAGE
    for key in arguments.keys() - known:
        raise UsageError(f"model.chat_template_kwargs: its chat template takes no {key}. {nearest(key, known)}")


def _environment() -> jinja2.Environment:
    """With the options and helpers that `transformers` gives a template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    return environment


def _compile(template: str, variables: Json) -> jinja2.Template:
    try:
        return _environment().from_string(
            template, {**variables, "raise_exception": _raise, "strftime_now": time.strftime}
        )
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(f"line {error.lineno} of its chat template is wrong: {error.message}") from error


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
