"""A base for runtimes whose box is a folder of this machine and the guest's own process."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from rollcage.contracts.runtime import Box, Runtime, RuntimeSettings
from rollcage.errors import SandboxError
from rollcage.tasks.spec import SandboxSpec
from rollcage.threads import in_thread


class FolderRuntime(Runtime):
    """A base for runtimes whose box is a folder of the host."""

    class Config(RuntimeSettings):
        scratch: Path = Field(default_factory=lambda: Path(tempfile.gettempdir()))
        """Where the boxes' folders go."""

    config: Config
    disk_folders: ClassVar[tuple[str, ...]] = ()
    """For the capability `reuse_setup`: those in a box's folder that hold all that it has written."""

    def folder(self, name: str) -> Path:
        return self.config.scratch.absolute() / name

    def make_folder(self, name: str, *inside: str) -> Path:
        folder = self.folder(name)
        try:
            folder.mkdir(mode=0o700, parents=True)
            for child in inside:
                (folder / child).mkdir()
        except OSError as error:
            raise SandboxError(f"cannot make {folder}: {error.strerror} (runtime.scratch)") from None
        return folder

    async def destroy(self, name: str) -> None:
        await in_thread(_remove, self.folder(name))

    async def save_setup(self, name: str, snapshot: str) -> str:
        await in_thread(_copy, self.disk_folders, self.folder(name), self.make_folder(snapshot))
        return snapshot

    async def restore_setup(self, name: str, spec: SandboxSpec, mounts: Mapping[str, Path], snapshot: str) -> Box:
        box = await self.create(name, spec, mounts)
        await in_thread(_copy, self.disk_folders, self.folder(snapshot), self.folder(name))
        return box

    async def disk_used(self, name: str) -> int | None:
        return await in_thread(_size, self.folder(name))

    async def list(self, label: str) -> Sequence[str]:
        return [path.name for path in self.config.scratch.glob(f"{label}*")]


def _copy(names: Sequence[str], source: Path, target: Path) -> None:
    """`cp` keeps hard links, attributes and an overlay's marks, and shares blocks where the file system can."""
    for name in names:
        if (target / name).exists():
            _remove(target / name)
    copied = subprocess.run(["cp", "-a", *(source / name for name in names), target], capture_output=True)
    if copied.returncode:
        raise SandboxError(f"its files cannot be copied: {copied.stderr.decode(errors='replace').strip()[-500:]}")


def _size(folder: Path) -> int | None:
    kibibytes = subprocess.run(["du", "-sk", folder], capture_output=True).stdout.partition(b"\t")[0]
    return int(kibibytes) << 10 if kibibytes.isdigit() else None


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # an agent can leave folders that are locked, or nested beyond Python's depth
        if not folder.is_symlink():
            subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
        failure = subprocess.run(["rm", "-rf", folder], capture_output=True, text=True, errors="replace").stderr
        if os.path.lexists(folder):
            raise SandboxError(failure.strip()[-500:]) from None
