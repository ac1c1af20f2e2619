"""A column of choices, in the shapes that datasets give it."""

import ast
import string
import warnings
from typing import Any

from rollcage.records import loads

_LONGEST_LITERAL = 100_000


def structured(cell: Any) -> Any:
    """A list or a table that a CSV holds as text, in JSON or as pandas writes it. Anything else stays as it is."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{")) and len(cell) < _LONGEST_LITERAL):
        return cell
    try:
        return loads(cell)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            # numpy leaves out the commas, and Python would then join the strings.
            return cell if "' '" in cell or "'\n '" in cell else ast.literal_eval(cell.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return cell


def labelled(cell: Any) -> dict[str, Any]:
    """Each choice under its own label, or else its letter. Raises `TypeError`."""
    pairs: list[tuple[Any, Any]] | None
    match structured(cell):
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            pairs = list(zip(labels, texts, strict=True))
        case dict(table):
            pairs = list(table.items())
        case [{"text": _, "label": _}, *_] as items:
            pairs = [(item["label"], item["text"]) for item in items]
        case list(texts) if len(texts) <= len(string.ascii_uppercase):
            pairs = list(zip(string.ascii_uppercase, texts, strict=False))
        case _:
            pairs = None
    if pairs is None or len(pairs) > len(string.ascii_uppercase):
        raise TypeError(
            'the choices must be a list of up to 26, as in ["Oslo", "Rome"]. '
            "To ignore the column, --set taskset.choices_column="
        )
    return {str(label): text for label, text in pairs}


def listing(choices: list[str]) -> str:
    lines = [f"{letter}. {choice}" for letter, choice in zip(string.ascii_uppercase, choices, strict=False)]
    return "\n".join(["", "", *lines, "", "Answer with the letter of the right choice."])
