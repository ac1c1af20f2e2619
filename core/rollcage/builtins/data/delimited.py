"""CSV and its kin."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rollcage.builtins.data.columns import MAX_ROW_CHARACTERS, Columns, Row, normal
from rollcage.errors import UsageError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100  # lines


def read_delimited(text: str, path: Path, columns: Columns, separator: str | None) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    if hint := re.match(r'"?sep=(.)"?.*\n', text, re.IGNORECASE):  # Excel's
        separator, text = separator or hint[1], "\n" + text[hint.end() :]
    skipped, separator = _find_header(text, columns, separator or SEPARATORS)
    try:
        return list(_rows(text, path, skipped, separator, quoted=True))
    except UsageError as error:
        if separator != "\t":
            raise
        try:  # much TSV is not quoted at all, and a cell may then begin with a quote of its own
            return list(_rows(text, path, skipped, separator, quoted=False))
        except UsageError:
            raise error from None


def _find_header(text: str, columns: Columns, separators: str) -> tuple[int, str]:
    """How many lines come before the header, and its separator. It is the first line that names the most roles."""
    best = (False, 0, 0), 0, separators[0]
    for number, line in enumerate(islice(io.StringIO(text[: 1 << 20]), HEADER_WITHIN)):
        for separator in separators:
            names = [name for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) if name]
            roles = sum(bool(columns.find(role, names)) for role in ("prompt", "answer"))
            merit = bool(roles) and bool(columns.find("prompt", names)), roles, min(len(names), 2)
            if merit > best[0]:
                best = merit, number, separator
    return best[1], best[2]


def _rows(text: str, path: Path, skipped: int, separator: str, *, quoted: bool) -> Iterator[Row]:
    lines = io.StringIO(text)
    header_line = [*islice(lines, skipped + 1), ""][min(skipped, text.count("\n"))]
    padded = f"{separator} " in header_line or f" {separator}" in header_line  # typed by hand, so spaces mean nothing
    header = next(csv.reader([header_line], delimiter=separator, skipinitialspace=True), [])
    names = _distinct([name.strip() for name in header])
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=True,
    )
    repeated = [normal(name) for name in header]
    while True:
        place = f"line {skipped + reader.line_num + 2}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UsageError(f"{path}, {place}: {_explain(error)}") from None
        if cells is None:
            return
        if not any(map(str.strip, cells)) or (len(cells[0]) < 100 and list(map(normal, cells)) == repeated):
            continue
        if any(map(str.strip, cells[len(names) :])):
            raise UsageError(
                f"{path}, {place}: {len(cells)} cells, but the header has {len(names)}. "
                f"Put quotes around a cell that holds {separator!r}."
            )
        cells = [cell.strip() if padded else cell for cell in cells] + [""] * (len(names) - len(cells))
        yield Row(place, {name: cell for name, cell in zip(names, cells, strict=False) if name or cell})


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets trailing spaces, so that no cell is lost and a repeated role is still seen."""
    return [name + " " * names[:index].count(name) if name else name for index, name in enumerate(names)]


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is over the limit of {MAX_ROW_CHARACTERS >> 20} MiB for a row, or a quote is never closed."
    if "end of data" in str(error):
        return "a quote is opened here and never closed."
    return 'text follows a closing quote. Write a quote inside a quoted cell twice, as "".'
