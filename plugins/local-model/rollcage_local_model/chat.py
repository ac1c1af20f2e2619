"""A model's own way to turn a conversation into token ids, and ids into text."""

import json
import re
import time
import uuid
from pathlib import Path
from typing import Any, NoReturn, Self

import jinja2
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from rollcage.errors import ProviderError, UsageError, describe
from rollcage_local_model.source import Source

Json = dict[str, Any]

# Marks a place in the rendered prompt that no token may span.
_BREAK = uuid.uuid4().hex


class Chat:
    def __init__(
        self, tokenizer: Tokenizer, template: str, variables: dict[str, str], end_ids: list[int], context: int
    ) -> None:
        self.end_ids = end_ids
        self.context = context
        self.tags_calls = "<tool_call>" in template
        self._saved = {"template": template, "variables": variables, "end_ids": end_ids, "context": context}
        self._template = _compile(template, variables)
        self._tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        special = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self._longest_token = max(map(len, tokenizer.get_vocab()))

    @classmethod
    def read(cls, source: Source, config: Json) -> Self:
        """From a Hugging Face model's files, where `config` is its `config.json`."""
        settings = source.json("tokenizer_config.json")
        file = source.find("chat_template.jinja")
        template = file.read_text("utf-8-sig") if file else settings.get("chat_template")
        if isinstance(template, list):
            template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
        if not template:
            raise UsageError("it has no chat template. Choose an instruction-tuned model.")
        variables = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }
        tokenizer = Tokenizer.from_str(json.dumps(source.json("tokenizer.json")))
        generation = source.json("generation_config.json") if source.find("generation_config.json") else {}
        ends = [tokenizer.token_to_id(variables.get("eos_token", ""))]
        for end in config.get("eos_token_id"), generation.get("eos_token_id"):
            ends += end if isinstance(end, list) else [end]
        if not (end_ids := sorted({end for end in ends if end is not None})):
            raise UsageError("it names no token that ends a turn.")
        return cls(tokenizer, template, variables, end_ids, config.get("max_position_embeddings", 2048))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            Tokenizer.from_file(str(folder / "tokenizer.json")), **json.loads((folder / "chat.json").read_text())
        )

    def save(self, folder: Path) -> None:
        self._tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        (folder / "chat.json").write_text(json.dumps(self._saved))

    def encode(self, messages: list[Json], tools: list[Json]) -> list[int]:
        """Raises `ProviderError` unless the model would see all of the request, and have room to answer."""
        messages, tools = self._defused(messages), self._defused(tools)
        text = self._render(messages, tools)
        if tools and text == self._render(messages, []):
            raise ProviderError("its chat template has no place for tools, and this task offers some.", "request")
        bare = [{key: value for key, value in message.items() if key != "tool_calls"} for message in messages]
        if bare != messages and text == self._render(bare, tools):
            raise ProviderError("its chat template has no place for the tool calls in this conversation.", "request")
        pieces = text.split(_BREAK)
        if sum(map(len, pieces)) > self.context * self._longest_token:  # too long to be worth tokenizing
            raise ProviderError(f"the prompt is far longer than its context of {self.context} tokens.", "context")
        ids = [token for piece in pieces for token in self._tokenizer.encode(piece, add_special_tokens=False).ids]
        if len(ids) >= self.context:
            raise ProviderError(f"the prompt has {len(ids)} tokens, and its context holds {self.context}.", "context")
        if len(ids) < 2:  # with fewer, the engine reports the longer prompts in the batch as if it had sampled them
            raise ProviderError("its chat template left fewer than two tokens of this conversation.", "request")
        return ids

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def _render(self, messages: list[Json], tools: list[Json]) -> str:
        try:
            return self._template.render(messages=messages, tools=tools or None, add_generation_prompt=True)
        except Exception as error:
            raise ProviderError(f"its chat template refused the conversation: {describe(error)}", "request") from error

    def _defused(self, value: Any) -> Any:
        """Break up control tokens that are spelled out in a message, so that text cannot end a turn or forge one."""
        match value:
            case str():
                return self._special.sub(lambda token: token[0][0] + _BREAK + token[0][1:], value)
            case list():
                return [self._defused(item) for item in value]
            case dict():
                return {self._defused(key): self._defused(item) for key, item in value.items()}
        return value


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for trainers, and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _compile(template: str, variables: dict[str, str]) -> jinja2.Template:
    """With the options and helpers that `transformers` gives a template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    try:
        return environment.from_string(
            template, {**variables, "raise_exception": _raise, "strftime_now": time.strftime}
        )
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(f"line {error.lineno} of its chat template is wrong: {error.message}") from error


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
