"""Reading JSON as Google's APIs do, which take more than one spelling of it."""

import re
from collections.abc import Collection
from typing import Any

from rollcage.records import Extra, Json

NAME = "gemini"


def spelled(fields: Json, names: Collection[str]) -> Json:
    """With each of `names` in camel case, and no nulls. Google's own SDK sends both cases in one request."""
    return {_known(key, names): value for key, value in fields.items() if value is not None}


def _known(key: str, names: Collection[str]) -> str:
    camel = re.sub(r"_([a-z])", lambda match: match[1].upper(), key)
    return camel if camel in names else key


def listed(value: Any) -> list[Json]:
    """A single item may stand for a list of one."""
    if value is None:
        return []
    return [value] if isinstance(value, dict) else list(value)


def others(fields: Json, known: Collection[str]) -> Json:
    """The fields that carry something and that Rollcage has no name for."""
    return {key: value for key, value in fields.items() if key not in known and value not in (None, [], {})}


def as_extra(fields: Json) -> Extra:
    return {NAME: fields} if fields else None


def from_extra(extra: Extra) -> Json:
    return (extra or {}).get(NAME, {})


def is_before_gemini_3(model: str) -> bool:
    """Those think within a budget of tokens, check no signatures, and take no image inside a tool's result."""
    return model.removeprefix("models/").startswith(("gemini-1", "gemini-2"))
