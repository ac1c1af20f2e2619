"""Which column is the prompt, and which the answer."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rollcage.errors import UsageError, nearest

MAX_ROW_CHARACTERS = 16 << 20

USUAL_NAMES = {
    "prompt": ("prompt", "question", "input", "problem", "messages"),
    "answer": ("answer", "target", "answers", "expected", "expected_output", "ground_truth"),
    "id": ("id",),
    "system_prompt": ("system_prompt", "system"),
    "choices": ("choices", "options"),
}


class Row(NamedTuple):
    place: str
    """Such as `line 7`."""
    cells: dict[str, Any]


def normal(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff\u200b \t\n\u00a0").casefold())


class Columns:
    def __init__(self, chosen: Mapping[str, str | None]) -> None:
        """For each role: a column's name, "" for no column, or None for the usual names."""
        self._chosen = chosen

    def find(self, role: str, names: Iterable[str]) -> list[str]:
        """The columns that could play this role, the likeliest first."""
        chosen, names = self._chosen.get(role), list(names)
        if chosen in names:
            return [chosen] if chosen else []
        wanted = USUAL_NAMES[role] if chosen is None else [normal(chosen)] if chosen else []
        return [name for want in wanted for name in names if normal(name) == want]

    def assign(self, names: Iterable[str], source: str) -> dict[str, str]:
        """The column for each role that has one."""
        names = list(names)
        roles: dict[str, str] = {}
        for role in sorted(USUAL_NAMES, key=lambda role: not self._chosen.get(role)):
            found, chosen = self.find(role, [n for n in names if n not in roles.values()]), self._chosen.get(role)
            if len(found) > 1:
                raise UsageError(
                    f"{source}: both {found[0]!r} and {found[1]!r} could be the {role}. "
                    f"Pick one with --set taskset.{role}_column=NAME."
                )
            if found:
                roles[role] = found[0]
            elif chosen:
                raise UsageError(f"{source} has no column named {chosen!r}. {nearest(chosen, names)}")
            elif role == "prompt":
                raise UsageError(
                    f"{source} has no column named prompt, question or input, only {', '.join(map(repr, names)):.300}. "
                    "Name it with --set taskset.prompt_column=NAME."
                )
        return roles
