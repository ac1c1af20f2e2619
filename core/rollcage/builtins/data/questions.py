"""From rows to tasks."""

import string
from collections.abc import Sequence
from typing import Any

from pydantic import Field

import rollcage as rc
from rollcage.builtins.data.choices import labelled, listing, structured
from rollcage.builtins.data.columns import MAX_ROW_CHARACTERS, Columns, Row, normal
from rollcage.builtins.dialects.chat import Chat
from rollcage.errors import UsageError
from rollcage.records import Json, dumps, loads


class Question(rc.Task):
    answer: str | list[str] | None = None
    choices: list[str] | None = None
    metadata: Json = Field(default_factory=dict)
    """The row's other columns."""


def questions(rows: Sequence[Row], source: str, columns: Columns, system_prompt: str | None) -> list[Question]:
    if not rows:
        raise UsageError(f"{source} has no rows.")
    shapes: dict[tuple[str, ...], dict[str, str]] = {}
    places: dict[str | None, str] = {}
    tasks = []
    for place, cells in rows:
        where = f"{source}, {place}"
        if (names := tuple(cells)) not in shapes:
            shapes[names] = columns.assign(names, where if shapes else source)
        task = _question(cells, shapes[names], where, system_prompt)
        if task.id is not None and places.setdefault(task.id, place) != place:
            raise UsageError(
                f"{where}: the id {task.id!r} is also on {places[task.id]}. "
                "Make the ids unique, or ignore them with --set taskset.id_column="
            )
        tasks.append(task)
    return tasks


def _question(cells: Json, roles: dict[str, str], where: str, system_prompt: str | None) -> Question:
    if len(encoded := dumps(cells)) > MAX_ROW_CHARACTERS:
        raise UsageError(f"{where}: the row is over the limit of {MAX_ROW_CHARACTERS >> 20} MiB.")
    rest: Json = loads(encoded)  # mends broken Unicode
    given = {role: rest.pop(column, None) for role, column in roles.items()}
    for role in ("prompt", "answer"):
        if role in given and _is_blank(given[role]):
            raise UsageError(f"{where}: the {role} ({roles[role]!r}) is empty. Fill it in, or remove the row.")
    try:
        fields: Json = {"prompt": _prompt(given["prompt"])}
        if (answer := given.get("answer")) is not None:
            answer = structured(answer) if normal(roles["answer"]) == "answers" else answer
            fields["answer"] = [_text(item) for item in answer] if isinstance(answer, list) else _text(answer)
        if not _is_blank(structured(given.get("choices"))):
            _add_choices(fields, labelled(given["choices"]))
        for role, value in (("id", given.get("id")), ("system_prompt", given.get("system_prompt") or system_prompt)):
            if not _is_blank(value):
                fields[role] = _text(value).strip() if role == "id" else _text(value)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = error if type(error) is TypeError else "the prompt must be text, or messages with a role and content"
        raise UsageError(f"{where}: {problem}.") from None
    return Question(**fields, **({"metadata": rest} if rest else {}))


def _is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise TypeError(f"expected text, and found {value!r:.80}")
    return value if isinstance(value, str) else dumps(value).decode()


def _prompt(value: Any) -> str | list[rc.Message]:
    if not isinstance(value, list):
        return _text(value)
    if not all(isinstance(message, dict) for message in value):
        raise ValueError(value)
    return list(Chat().read_request({"messages": value}).messages)


def _add_choices(fields: Json, choices: Json) -> None:
    fields["choices"] = [_text(choice) for choice in choices.values()]
    if isinstance(answer := fields.get("answer"), str):  # the model is shown letters, whatever the labels were
        fields["answer"] = dict(zip(choices, string.ascii_uppercase, strict=False)).get(answer, answer)
    if isinstance(prompt := fields["prompt"], str):
        fields["prompt"] += listing(fields["choices"])
    else:
        prompt[-1] = rc.Message(role=prompt[-1].role, content=[*prompt[-1].content, listing(fields["choices"])])
