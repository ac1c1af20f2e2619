"""The tasksets `file` and `hf`."""

import importlib
import io
import logging
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

import rollcage as rc
from rollcage.builtins.data.columns import Columns, Row
from rollcage.builtins.data.delimited import read_delimited
from rollcage.builtins.data.objects import read_objects
from rollcage.builtins.data.questions import Question, questions
from rollcage.contracts import decode, read_bytes
from rollcage.errors import UsageError, describe

log = logging.getLogger(__name__)

# The content decides how a file is read. Spreadsheets are here so that they get advice.
_SUFFIXES = {".csv", ".tsv", ".tab", ".psv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".gz", ".xlsx", ".xls"}


@rc.taskset(reward="exact", claims=lambda path: int(not path.is_dir() and path.suffix.lower() in _SUFFIXES))
def file(
    path: Path,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    system_prompt_column: str | None = None,
    choices_column: str | None = None,
    system_prompt: str | None = None,
    encoding: str | None = None,
    separator: Annotated[str, Field(pattern=r'^[^"\n\r]$')] | None = None,
) -> list[Question]:
    columns = _columns(locals())
    data = read_bytes(path)
    if data.startswith(b"PAR1") or ".parquet" in path.name.lower():
        rows = _read_parquet(data, path)
    else:
        text = decode(data, path, encoding)
        if ".json" in path.name.lower() or text[:1000].lstrip().startswith(('{"', "[{")):
            rows = read_objects(text, path, columns)
        else:
            rows = read_delimited(text, path, columns, separator)
    return questions(rows, str(path), columns, system_prompt)


@rc.taskset(reward="exact")
def hf(
    dataset: str,
    subset: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    system_prompt_column: str | None = None,
    choices_column: str | None = None,
    system_prompt: str | None = None,
) -> list[Question]:
    """With no `split`, it takes `test`, or the only one."""
    columns = _columns(locals())
    datasets = _optional("datasets", "hf")
    try:
        table = datasets.load_dataset(dataset, subset, split=split, revision=revision)
    except Exception as error:
        raise UsageError(f"{dataset} could not be loaded: {describe(error)}") from None
    if split is None:
        if "test" not in table and len(table) > 1:
            raise UsageError(f"{dataset} has the splits {', '.join(table)}. Pick one with --set taskset.split=NAME.")
        table = table["test"] if "test" in table else next(iter(table.values()))
    labels = {name: kind.names for name, kind in table.features.items() if isinstance(kind, datasets.ClassLabel)}
    rows = _arrow_rows(table.with_format("arrow")[:], dataset)
    for _, cells in rows:
        cells |= {
            name: names[cells[name]] if cells[name] in range(len(names)) else None for name, names in labels.items()
        }
    return questions(rows, dataset, columns, system_prompt)


def _columns(parameters: dict[str, Any]) -> Columns:
    return Columns(
        {name.removesuffix("_column"): value for name, value in parameters.items() if name.endswith("_column")}
    )


def _optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(f"This needs {module}. Install it with: rollcage plugins install {extra}") from None


def _read_parquet(data: bytes, path: Path) -> list[Row]:
    parquet = _optional("pyarrow.parquet", "parquet")
    try:
        table = parquet.ParquetFile(io.BytesIO(data)).read(use_threads=False)
    except (ValueError, OSError) as error:
        raise UsageError(f"{path} is not a whole Parquet file: {error}") from None
    return _arrow_rows(table, str(path))


def _arrow_rows(table: Any, source: str) -> list[Row]:
    # Bytes are not JSON, so they could not be recorded with the episode.
    usable = [field.name for field in table.schema if "binary" not in str(field.type)]
    if len(usable) < table.num_columns:
        left_out = ", ".join(sorted(set(table.column_names) - set(usable)))
        log.warning("%s: left out the binary columns %s. To show a model images, write a taskset.", source, left_out)
    return [Row(f"row {number}", cells) for number, cells in enumerate(table.select(usable).to_pylist(), 1)]
