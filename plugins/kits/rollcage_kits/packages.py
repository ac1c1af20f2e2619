"""The commands of packages that a config names, for an agent that has no plugin of its own."""

import hashlib
import json
import shlex
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field, ValidationError

from rollcage.contracts import Kit, Packed, Settings, in_thread
from rollcage.errors import UsageError
from rollcage_kits.npm import Name, NpmKit, NpmVersion
from rollcage_kits.pip import PipKit, PipRequirement

PLACE = "/.rollcage-kits/commands"

_RUN_SCRIPT = Path(__file__).with_name("run_script.py")
_WITH_PATH = 'export PATH="$0:$PATH"; exec "$@"'


class PackagesKit(Kit):
    """A kit of npm and PyPI packages. `Packed.argv` runs any command with theirs first on the `PATH`.

    Each starts on the kit's own Node or Python, which stay off the `PATH`, so that the image's are not hidden.
    """

    class Config(Settings):
        npm: dict[Name, NpmVersion] = Field(default_factory=dict)
        pypi: list[PipRequirement] = Field(default_factory=list)

    config: Config

    @classmethod
    def of(cls, npm: dict[str, str], pypi: list[str]) -> Self:
        """From the keys of a `[harness]` table. Raises `UsageError`."""
        try:
            return cls(cls.Config(npm=npm, pypi=pypi))
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise UsageError(f"harness.{place}: {problem['msg'].removeprefix('Value error, ')}.") from None

    async def pack(self, architecture: str) -> Packed:
        mounts: dict[str, Path] = {}
        commands: dict[str, list[str]] = {}
        if self.config.npm:
            packed = await NpmKit(NpmKit.Config(packages=self.config.npm)).pack(architecture)
            mounts |= packed.mounts
            commands |= await in_thread(_npm_commands, packed)
        if self.config.pypi:
            config = PipKit.Config(main="run_script", packages=self.config.pypi, files={"run_script.py": _RUN_SCRIPT})
            packed = await PipKit(config).pack(architecture)
            mounts |= packed.mounts
            commands |= await in_thread(_pypi_commands, packed, self.config.pypi)
        cache = next(iter(mounts.values())).parent
        mounts[PLACE] = await in_thread(_folder_of, commands, cache)
        return Packed(mounts, ["sh", "-c", _WITH_PATH, PLACE])


def _npm_commands(packed: Packed) -> dict[str, list[str]]:
    inside = NpmKit.commands(packed)
    links = [link for link in (packed.mounts[inside.removesuffix("/bin")] / "bin").iterdir() if link.name != "node"]
    commands = {link.name: _started(link, f"{inside}/{link.name}", b"node", packed) for link in links}
    return commands | {"rollcage-node": [*packed.argv]}


def _pypi_commands(packed: Packed, requirements: list[str]) -> dict[str, list[str]]:
    """Those of the named packages, and not of their dependencies."""
    place, folder = list(packed.mounts.items())[-1]
    named = {canonicalize_name(Requirement(text).name) for text in requirements}
    commands = {"rollcage-python": [*packed.argv]}
    for package in distributions(path=[str(folder)]):
        if canonicalize_name(package.name) in named:
            scripts = [file for file in package.files or () if file.parent.parts == ("bin",)]
            commands |= {file.name: _started(folder / file, f"{place}/{file}", b"python", packed) for file in scripts}
    return commands


def _started(program: Path, inside: str, interpreter: bytes, packed: Packed) -> list[str]:
    """The command for a program of the kit, which is a script for that interpreter, or else runs by itself."""
    with program.open("rb") as file:
        opening = file.readline(4096) + file.readline(4096)  # a long path to Python is on the second line
    return [*packed.argv, inside] if opening.startswith(b"#!") and interpreter in opening else [inside]


def _folder_of(commands: dict[str, list[str]], cache: Path) -> Path:
    """A folder with a shell script for each command. One that exists is whole, and is never changed."""
    digest = hashlib.sha256(json.dumps(commands, sort_keys=True).encode()).hexdigest()[:16]
    folder = cache / f"commands-{digest}"
    if folder.is_dir():
        return folder
    with tempfile.TemporaryDirectory(dir=cache, suffix=".partial") as scratch:
        staging = Path(scratch, "commands")
        staging.mkdir()
        for name, argv in commands.items():
            (staging / name).write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n', "utf-8")
        for path in [staging, *staging.iterdir()]:
            path.chmod(0o755)
        try:
            staging.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another run made it meanwhile
                raise
    return folder
