"""A small real model on the CPU, with no key and no torch."""

from collections.abc import Callable

import rollcage as rc


@rc.hookimpl
def rollcage_providers(register: Callable[..., None]) -> None:
    register("local", "rollcage_local_model.provider:Local", summary="A small open model on this CPU, with no key.")
