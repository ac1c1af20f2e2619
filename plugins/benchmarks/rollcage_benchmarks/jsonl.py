"""Reads a benchmark's JSON Lines file, however it was saved."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollcage.errors import UsageError

MAX_BYTES = 256 * 2**20


def rows(path: Path, *fields: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, which has text in all of `fields`, after its place as `FILE, line N`."""
    text = _text(path)
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    # Not splitlines(), which also splits at characters that JSON allows inside a string.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            row = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{place} is not valid JSON: {getattr(error, 'msg', error)}.") from error
        for field in fields:
            if not (isinstance(row, dict) and isinstance(row.get(field), str) and row[field].strip()):
                raise UsageError(f'{place} must be an object with text in "{field}".')
        yield place, row


def _text(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} holds more than {MAX_BYTES:,} bytes.")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise UsageError(f"{path}, line {line} is not valid {encoding.upper()}.") from error
