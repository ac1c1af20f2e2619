"""Checking a table against its pydantic model, with errors that name the key and the way out."""

import contextlib
import json
import tomllib
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rollcage.errors import UsageError, nearest

M = TypeVar("M", bound=BaseModel)


class Typed(str):
    """A value from the command line. Only the field that it lands in can tell whether `007` is text or a number."""


def validate(model: type[M], table: Mapping[str, Any], where: str = "", *, also: Iterable[str] = ()) -> M:
    """`where` is the table's name, and `also` its keys that are read elsewhere."""
    try:
        return model.model_validate(_interpret(dict(table), model))
    except ValidationError as error:
        problems = [_explain(problem, model, where, also) for problem in error.errors()]
        unknown = [text for text in problems if text.startswith("Unknown")]  # a typo also makes a key go missing
        raise UsageError((unknown or problems)[0]) from None


def fields_of(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _options(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) in (Union, types.UnionType):
        for option in get_args(annotation):
            yield from _options(option)
    elif get_origin(annotation) is Annotated:
        yield from _options(get_args(annotation)[0])
    else:
        yield annotation


def _is(option: Any, *kinds: type) -> bool:
    return isinstance(option, type) and get_origin(option) is None and issubclass(option, kinds)


def _interpret(value: Any, annotation: Any) -> Any:
    options = list(_options(annotation))
    if isinstance(value, Typed):
        return _read(str(value), options)
    if not isinstance(value, dict):
        return value
    for option in options:
        if _is(option, BaseModel):
            fields = fields_of(option)
            # An open table's other keys wait for the backend's own config.
            return {key: _interpret(item, fields[key]) if key in fields else item for key, item in value.items()}
    item_type = next((get_args(option)[1] for option in options if get_origin(option) is dict), Any)
    return {key: _interpret(item, item_type) for key, item in value.items()}


def _read(text: str, options: list[Any]) -> Any:
    value: Any = text
    with contextlib.suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {text}")["value"]
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
    lists = [option for option in options if (get_origin(option) or option) in (list, tuple, set, frozenset)]
    tables = [option for option in options if (get_origin(option) or option) is dict]
    if value is None or (lists and isinstance(value, list)) or (tables and isinstance(value, dict)):
        return value
    if any(map(_takes_text, options)):
        return text
    return [_read(text, list(get_args(lists[0])))] if lists else value


def _takes_text(option: Any) -> bool:
    return _is(option, str, PurePath) or (get_origin(option) is Literal and isinstance(get_args(option)[0], str))


def _explain(problem: ErrorDetails, model: type[BaseModel], where: str, also: Iterable[str]) -> str:
    *path, last = [str(step) for step in problem["loc"]] or [""]
    table = "".join(f"{step}." for step in [where, *path] if step)
    key = f"{table}{last}".rstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            valid = [*_keys_at(model, path), *(() if path else also)]
            hint = nearest(last, valid).replace("Did you mean ", f"Did you mean {table}")
            homes = [name for name in fields_of(model) if not path and last in _keys_at(model, [name])]
            if homes:
                hint = f"Did you mean {' or '.join(f'{table}{home}.{last}' for home in homes)}?"
            elif "extra" in valid:
                hint += f" A provider's own keys go under {table}extra."
            return f"Unknown key {key}. {hint}"
        case "missing":
            return f"{key} is required. Give it with --set {key}=VALUE."
        case "model_type" | "dict_type":
            return f"{key} must be a table, as in [{key}], not {problem['input']!r:.80}."
        case "value_error":  # the validator's own words, which know better than to repeat a secret
            return f"{key}: {problem['msg'].removeprefix('Value error, ')}"
    return f"{key}: {problem['msg'].replace('Input should', 'should', 1)}, not {problem['input']!r:.80}."


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    if not path:
        return list(fields_of(model))
    annotation = fields_of(model).get(path[0])
    if get_origin(annotation) is dict and path[1:]:  # tables by name, such as [agents.judge]
        annotation, path = get_args(annotation)[1], path[1:]
    inner = next((option for option in _options(annotation) if _is(option, BaseModel)), None)
    return _keys_at(inner, path[1:]) if inner else []
