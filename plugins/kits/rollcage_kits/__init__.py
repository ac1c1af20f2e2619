"""Python for sandboxes whose image has none."""

from collections.abc import Callable

import rollcage as rc


@rc.hookimpl
def rollcage_kits(register: Callable[..., None]) -> None:
    register("python", "rollcage_kits.python:PythonKit", summary="Python for any Linux image, from conda-forge.")
