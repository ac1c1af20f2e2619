"""Docker as a Rollcage runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register


@rc.hookimpl
def rollcage_runtimes(register: Register) -> None:
    register("docker", f"{__name__}.runtime:Docker", summary="Docker containers")
