"""Finding Apptainer, and the programs that it runs."""

import os
import shutil
from pathlib import Path

from rollcage.errors import SandboxError


def path() -> str:
    if found := shutil.which("apptainer"):
        return found
    raise SandboxError("apptainer is not on the PATH.")


def search_path() -> str:
    """With Apptainer's real folder, where conda puts unsquashfs and fuse-overlayfs, in case it is only linked to."""
    return f"{os.environ.get('PATH', os.defpath)}:{Path(path()).resolve().parent}"
