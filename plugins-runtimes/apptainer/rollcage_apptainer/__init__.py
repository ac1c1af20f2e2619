"""Apptainer as a Rollcage runtime."""

from collections.abc import Callable

import rollcage as rc


@rc.hookimpl
def rollcage_runtimes(register: Callable[..., None]) -> None:
    register("apptainer", "rollcage_apptainer.runtime:Apptainer", summary="Containers with no daemon and no root.")
