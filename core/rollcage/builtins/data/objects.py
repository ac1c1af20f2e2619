"""JSON and JSON Lines. Either may hold the other, whatever the file is called."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollcage.builtins.data.columns import Columns, Row
from rollcage.errors import UsageError

MAX_DEPTH = 64

_BETWEEN = re.compile(r"[\s\ufeff\x1e,]*")


def read_objects(text: str, path: Path, columns: Columns) -> list[Row]:
    values = list(_values(text, path))
    if len(values) == 1 and isinstance(items := _unwrapped(values[0][1], columns), list):
        values = [(f"item {number}", item) for number, item in enumerate(items, 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise UsageError(f'{path}, {place}: each task must be an object, as in {{"prompt": ..., "answer": ...}}.')
        if _depth(value) > MAX_DEPTH:
            raise UsageError(f"{path}, {place}: nested more than {MAX_DEPTH} levels deep.")
    return [Row(place, value) for place, value in values]


def _values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    # Numbers stay as they were written: 1.10 is not 1.1, and a long id loses no digit.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False, object_pairs_hook=_without_repeats)
    line, counted, position = 1, 0, 0
    while (position := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            one_a_line = text.startswith('{"', counted) and error.lineno > line
            where = f"line {line}" if one_a_line else f"line {error.lineno}, column {error.colno}"
            raise UsageError(f"{path}, {where}: not valid JSON: {error.msg.removesuffix(' at')}.") from None
        except RecursionError:
            raise UsageError(f"{path}, line {line}: nested more than {MAX_DEPTH} levels deep.") from None
        except KeyError as error:
            raise UsageError(f"{path}, from line {line}: an object has the key {error} twice.") from None
        yield f"line {line}", value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) is not value:
            raise KeyError(key)
    return fields


def _unwrapped(value: Any, columns: Columns) -> Any:
    """The tasks of `{"version": 1, "data": [...]}`."""
    if not isinstance(value, dict) or columns.find("prompt", value):
        return value
    lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    return lists[0] if len(lists) == 1 else value


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth
