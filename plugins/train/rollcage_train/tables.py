"""Writing records as JSONL or as Parquet, by the file's suffix."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from rollcage.errors import UsageError
from rollcage.records import Json, dumps

_ROWS_AT_ONCE = 256


def write(records: Iterator[Json], columns: Mapping[str, str], path: Path) -> None:
    """A column's type is Arrow's name for it, with `[]` for a list, or `json` for what Parquet holds as text."""
    if path.suffix.lower() in (".parquet", ".pq"):
        _parquet(records, columns, path)
        return
    with path.open("wb") as file:
        file.writelines(dumps(record) + b"\n" for record in records)


def _parquet(records: Iterator[Json], columns: Mapping[str, str], path: Path) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise UsageError("Parquet needs pyarrow. Install it with: rollcage plugins install parquet") from None

    def arrow(kind: str) -> object:
        return pa.list_(arrow(kind[:-2])) if kind.endswith("[]") else pa.type_for_alias(kind.replace("json", "string"))

    schema = pa.schema({name: arrow(kind) for name, kind in columns.items()})
    as_text = [name for name, kind in columns.items() if kind == "json"]
    flat = (record | {name: dumps(record[name]).decode() for name in as_text} for record in records)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while some := list(islice(flat, _ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(some, schema))
