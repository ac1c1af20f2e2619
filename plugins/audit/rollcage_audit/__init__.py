"""`rollcage check`: finds rewards that are broken or can be gamed, with no model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register

ROLLCAGE_API = 2

__all__: list[str] = []


@rc.hookimpl
def rollcage_commands(register: Register) -> None:
    register("check", "rollcage_audit.command:Check", summary="audit the tasks themselves, with no model")


@rc.hookimpl
def rollcage_harnesses(register: Register) -> None:
    register("audit", "rollcage_audit.scripted:ScriptedHarness", internal=True)


@rc.hookimpl
def rollcage_providers(register: Register) -> None:
    register("audit", "rollcage_audit.scripted:ScriptedProvider", internal=True)
