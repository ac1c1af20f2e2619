"""Tasks in a real browser."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register
    from rollcage_browser.task import BrowserTask as BrowserTask
    from rollcage_browser.visit import Visit as Visit


@rc.hookimpl
def rollcage_placements(register: Register) -> None:
    register("browser", "rollcage_browser.chromium:Chromium", summary="tools that drive Chromium on the host")


if not TYPE_CHECKING:
    _HOMES = {"BrowserTask": "task", "Visit": "visit"}

    def __getattr__(name: str) -> object:  # this module is imported whenever Rollcage starts
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
