"""Pods in a Kubernetes cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register

ROLLCAGE_API = 2

__all__: list[str] = []


@rc.hookimpl
def rollcage_runtimes(register: Register) -> None:
    register("kubernetes", "rollcage_kubernetes.runtime:Kubernetes", summary="Pods in a Kubernetes cluster")
