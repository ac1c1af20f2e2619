"""What sandboxes are given: Python for an image that has none, and programs from npm or PyPI."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage.contracts import Register
    from rollcage_kits.host_server import HostServer
    from rollcage_kits.npm import NpmKit, NpmVersion
    from rollcage_kits.pip import PipKit
    from rollcage_kits.venv import venv_with
else:  # every command loads this module, so these are imported on first use
    __getattr__ = rc.lazy_exports(
        __name__,
        {"host_server": ["HostServer"], "npm": ["NpmKit", "NpmVersion"], "pip": ["PipKit"], "venv": ["venv_with"]},
    )

ROLLCAGE_API = 2

__all__ = ["HostServer", "NpmKit", "NpmVersion", "PipKit", "venv_with"]


@rc.hookimpl
def rollcage_kits(register: Register) -> None:
    register("python", "rollcage_kits.python:PythonKit", summary="Python for any Linux image, from conda-forge")
    register("packages", "rollcage_kits.packages:PackagesKit", summary="the commands of npm and PyPI packages")
