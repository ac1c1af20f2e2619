"""CSV and its kin."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from rollcage.builtins.data.columns import MAX_ROW_CHARACTERS, Columns, Row, normal
from rollcage.errors import UsageError

log = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100  # lines


def read_delimited(text: str, path: Path, columns: Columns, separator: str | None) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    if hint := re.match(r'"?sep=(.)"?.*\n', text, re.IGNORECASE):  # Excel's
        separator, text = separator or hint[1], "\n" + text[hint.end() :]
    skipped, separator = _find_header(text, columns, separator or SEPARATORS)
    try:
        rows = list(_rows(text, path, skipped, separator, quoted=True))
    except UsageError as error:
        if separator != "\t":
            raise
        try:  # much TSV is not quoted at all, and a cell may then begin with a quote of its own
            rows = list(_rows(text, path, skipped, separator, quoted=False))
        except UsageError:
            raise error from None
    if separator == "\t" and any("\n" in cell for row in rows for cell in row.cells.values()):
        widths = {line.count("\t") for line in text.split("\n")[skipped:] if line.strip()}
        if len(widths) == 1 and widths != {0}:  # each line is a whole row, so two stray quotes have joined some
            rows = list(_rows(text, path, skipped, separator, quoted=False))
    above = csv.reader(islice(io.StringIO(text[: 1 << 20]), skipped), delimiter=separator)
    if rows and sum(len([*filter(None, cells)]) >= max(2, len(rows[0].cells)) for cells in above) > 1:
        log.warning("%s: line %d was taken for the header, and the rows above it were left out.", path, skipped + 1)
    return rows


def _find_header(text: str, columns: Columns, separators: str) -> tuple[int, str]:
    """How many lines come before the header, and its separator. It is the first that names a prompt and more."""
    lines = list(islice(io.StringIO(text[: 1 << 20]), HEADER_WITHIN))
    best = (False, 0, 0), 0, separators[0]
    for number in range(len(lines)):
        for separator in separators:
            record = csv.reader(lines[number : number + 5], delimiter=separator, skipinitialspace=True)
            names = [name for name in next(record, []) if name]
            roles = sum(bool(columns.find(role, names)) for role in ("prompt", "answer"))
            merit = bool(columns.find("prompt", names)), roles, min(len(names), 2)
            if merit > best[0]:
                best = merit, number, separator
        if best[0][0] and best[0][2] > 1:
            break
    return best[1], best[2]


def _rows(text: str, path: Path, skipped: int, separator: str, *, quoted: bool) -> Iterator[Row]:
    lines = io.StringIO(text)
    for _ in islice(lines, skipped):
        pass
    first = lines.readline()
    padded = f"{separator} " in first or f" {separator}" in first  # typed by hand, so spaces mean nothing
    heading = csv.reader(chain([first], lines), delimiter=separator, skipinitialspace=True)
    try:
        header = next(heading, [])
    except csv.Error as error:
        raise UsageError(f"{path}, line {skipped + 1}: {_explain(error)}") from None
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
        place = f"line {skipped + heading.line_num + reader.line_num + 1}"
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
