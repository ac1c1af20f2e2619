"""From a file's bytes to its text, whatever it was compressed and encoded with."""

import codecs
import gzip
import logging
import re
import zlib
from pathlib import Path

from rollcage.errors import UsageError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 30

# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {b"PK\x03\x04": "a spreadsheet or a zip archive", b"\xd0\xcf\x11\xe0": "a spreadsheet", b"%PDF": "a PDF"}


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            too_large = path.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else gzip.GzipFile(fileobj=file).read(MAX_FILE_BYTES + 1) if packed else file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(
            f"{path}: {getattr(error, 'strerror', None) or f'the gzip file is damaged: {error}'}"
        ) from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} holds more than {MAX_FILE_BYTES >> 20} MiB, the limit for a data file. Split it.")
    return data


def decode(data: bytes, path: Path, encoding: str | None) -> str:
    """The text, with each line ending in a line feed."""
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise UsageError(f"{path} is {kind}. Save it as CSV in UTF-8.")
    try:
        text = data.decode(encoding) if (encoding := encoding or _declared(data)) else _guess(data, path)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{path}, line {line}: not valid {error.encoding}. Save it as UTF-8, or --set taskset.encoding=NAME."
        ) from None
    except LookupError:
        raise UsageError(f"taskset.encoding: there is no encoding named {encoding}.") from None
    return text.lstrip("\ufeff").rstrip("\x1a\x00").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _declared(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:16:2], data[1:16:2]  # a header's first characters are ASCII
    return "utf-16-le" if odd.count(0) > len(odd) / 2 else "utf-16-be" if even.count(0) > len(even) / 2 else None


def _guess(data: bytes, path: Path) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        lenient = data.decode(errors="replace")
        damaged = lenient.count("\ufffd")
        if len(re.findall(r"[^\x00-\x7f]", lenient)) - damaged >= damaged:  # UTF-8, with a stray byte
            raise
        if not (encoding := _legacy_encoding(data)):
            raise
    log.warning("%s is not UTF-8, and was read as %s. If that is wrong, --set taskset.encoding=NAME.", path, encoding)
    return data.decode(encoding)


def _legacy_encoding(data: bytes) -> str | None:
    # Western text has an accent here and there, which is too little for statistics. Other scripts come in runs.
    runs = re.findall(rb"[\x80-\xff]+", data)
    if sum(map(len, runs)) < 1.5 * len(runs):
        mac = re.search(rb"[\x81\x8d\x8f\x90\x9d]|[a-z][\x87-\x8a\x8e\x9f]", data)
        return "mac_roman" if mac else "cp1252"
    import charset_normalizer

    best = charset_normalizer.from_bytes(data).best()
    return best.encoding if best else None
