"""Gemini CLI as a Rollcage harness."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register

ROLLCAGE_API = 2

__all__: list[str] = []


@rc.hookimpl
def rollcage_harnesses(register: Register) -> None:
    register("gemini-cli", "rollcage_gemini_cli.harness:GeminiCli", summary="Google's Gemini CLI")
