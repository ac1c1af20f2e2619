"""Google's Gemini API as a Rollcage dialect."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register

ROLLCAGE_API = 2

__all__: list[str] = []


@rc.hookimpl
def rollcage_dialects(register: Register) -> None:
    register("gemini", "rollcage_gemini.dialect:Gemini", summary="Google's generateContent")
