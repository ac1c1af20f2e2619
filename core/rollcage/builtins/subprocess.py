"""The `subprocess` runtime: a scratch folder and a clean environment, and no isolation at all."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import rollcage as rc
from rollcage.contracts import Box, FolderRuntime, LocalPipe, Pipe, in_thread
from rollcage.errors import SandboxError


class Subprocess(FolderRuntime):
    """A runtime whose boxes are plain folders of the host."""

    capabilities = frozenset({"one_guest", "reuse_setup"})
    disk_folders = ("work", "home", "tmp")

    async def create(self, name: str, spec: rc.SandboxSpec, mounts: Mapping[str, Path]) -> Box:
        folder = self.make_folder(name, *self.disk_folders).resolve()
        env = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")}
        return Box(workdir=str(folder / "work"), env=env, python=sys.executable)

    async def save_setup(self, name: str, snapshot: str) -> str:
        if file := await in_thread(_file_that_names, self.folder(name)):
            raise SandboxError(f"{file} holds its sandbox's own path, which is another in each copy")
        return await super().save_setup(name, snapshot)

    async def spawn(self, name: str, argv: Sequence[str]) -> Pipe:
        return await LocalPipe.start(argv, cwd="/", env={"PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8"})


def _file_that_names(folder: Path) -> str | None:
    """A file or a link in the folder that has the folder's name in it, as a virtual environment's scripts do."""
    searches = (["grep", "-rlF", "-D", "skip", folder.name, "."], ["find", ".", "-lname", f"*{folder.name}*"])
    for search in searches:
        found = subprocess.run(search, cwd=folder, capture_output=True, text=True, errors="replace").stdout
        if found:
            return found.splitlines()[0].removeprefix("./")
    return None
