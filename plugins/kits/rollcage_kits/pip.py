"""A Python program and the wheels that it needs, for any Linux image."""

import hashlib
import json
import logging
import os
import platform
import shutil
import sys
from pathlib import Path, PurePosixPath
from typing import Annotated

import filelock
from packaging.requirements import Requirement
from pydantic import AfterValidator, Field

from rollcage.contracts import Kit, Packed, Settings, in_thread, uninterrupted
from rollcage.errors import SandboxError
from rollcage_kits import conda
from rollcage_kits.child_process import output_tail, problem_of, without_passwords
from rollcage_kits.python import PLACE as PYTHON
from rollcage_kits.python import PythonKit

log = logging.getLogger("rollcage.kits")

SECONDS = 1800.0

_VERSION = "3.12"  # the python kit's
_CXX = "/.rollcage-kits/cxx"
_START = "import runpy, site; site.addsitedir({folder!r}); runpy.run_module({main!r}, run_name='__main__')"
# Runs a command until its own input closes, so that the command never outlives its run.
_EXIT_WITH_INPUT = 'exec 3<&0; { read _ <&3; kill -KILL 0; } >/dev/null 2>&1 & "$@" </dev/null'


def _requirement(text: str) -> str:
    return str(Requirement(text))  # so never an option of the installer


PipRequirement = Annotated[str, AfterValidator(_requirement)]


def _inside(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} leads out of the kit")
    return path


class PipKit(Kit):
    """A kit of a Python program and its wheels.

    `Packed.argv` runs the module `main`. Neither the work folder nor the image's variables change its imports.
    """

    class Config(Settings):
        main: str
        packages: tuple[PipRequirement, ...] = Field(min_length=1)
        files: dict[Annotated[str, AfterValidator(_inside)], Path] = Field(default_factory=dict)
        """Files of the host, by their paths beside the packages."""
        constraints: Path | None = None
        """A file of `name==version` lines that pins the packages' dependencies."""

    config: Config

    def on_host(self) -> Packed:
        """This interpreter, with the packages that it has."""
        return Packed({}, [sys.executable, "-P", "-m", self.config.main])

    async def pack(self, architecture: str) -> Packed:
        python = await PythonKit(Settings()).pack(architecture)
        files = await in_thread(lambda: {name: path.read_text("utf-8") for name, path in self.config.files.items()})
        packages = sorted(set(self.config.packages))
        constraints = self.config.constraints and self.config.constraints.absolute()
        pins = [await in_thread(constraints.read_text, "utf-8")] if constraints else []
        recipe = json.dumps([_VERSION, packages, files, *pins], sort_keys=True)
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
        folder = python.mounts[PYTHON].with_name(f"pip-{architecture}-{digest}")
        if not folder.is_dir():
            async with filelock.AsyncFileLock(f"{folder}.lock", run_in_executor=False):
                if not folder.is_dir():
                    await _build(packages, constraints, files, architecture, folder)
        place = f"/.rollcage-kits/pip-{digest}"  # one sandbox may hold several
        start = _START.format(folder=place, main=self.config.main)
        argv = [*python.argv, "-I", "-c", start]
        argv[argv.index("--library-path") + 1] += f":{_CXX}/lib"
        return Packed({**python.mounts, _CXX: await _cxx(architecture), place: folder}, argv)


async def _cxx(architecture: str) -> Path:
    """Wheels count on the system's C++ library, and an image's own may need a newer glibc than the kit's."""
    subdir = f"linux-{architecture.replace('x86_64', '64')}"
    return await conda.folder(conda.Recipe("cxx", subdir, ["libstdcxx"], _CXX, ("share",)))


async def _build(
    packages: list[str], constraints: Path | None, files: dict[str, str], architecture: str, folder: Path
) -> None:
    """Under the lock. A folder that exists is whole, and is never changed."""
    named = without_passwords(", ".join(packages))
    log.warning("Installing %s for sandboxes. This happens once.", named)
    python, staging = await _host_python(), Path(f"{folder}.partial")
    target = f"{architecture}-manylinux_{conda.GLIBC.replace('.', '_')}"
    options = [f"--python={python}", f"--python-platform={target}", "--only-binary=:all:", "--link-mode=copy"]
    if constraints:
        options.append(f"--constraints={constraints.as_uri()}")  # uv splits a plain path at its spaces
    try:
        await uninterrupted(in_thread(shutil.rmtree, staging, ignore_errors=True))  # what a killed run left
        if problem := await run_installer(
            sys.executable, "-Pm", "uv", "pip", "install", "-q", f"--target={staging}", *options, *packages
        ):
            raise SandboxError(f"Could not install {named} as wheels for Python {_VERSION} on {target}: {problem}")
        await uninterrupted(in_thread(_add, files, staging))
        # A sandbox cannot keep bytecode, so each would compile it anew.
        # What does not compile fails if it is imported.
        await run_installer(
            python, "-Im", "compileall", "-qq", "--invalidation-mode=unchecked-hash", f"-s{staging}", str(staging)
        )
        await uninterrupted(in_thread(_finish, staging, folder))
    except OSError as error:
        raise SandboxError(f"Could not install {named}: {error}") from error
    finally:
        await uninterrupted(in_thread(shutil.rmtree, staging, ignore_errors=True))


async def _host_python() -> str:
    """The sandboxes' version, for the host."""
    if sys.platform == "darwin":
        subdir = "osx-arm64" if platform.machine() == "arm64" else "osx-64"
        folder = await conda.folder(conda.Recipe("python", subdir, [f"python {_VERSION}.*"], PYTHON))
    else:
        folder = (await PythonKit(Settings()).pack(platform.machine())).mounts[PYTHON]
    return f"{folder}/bin/python3"


async def run_installer(*argv: str) -> str | None:
    """What went wrong, if anything."""
    env = dict(os.environ)
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"):  # uv reads only OpenSSL's names
        if bundle := env.get(variable):
            env.setdefault("SSL_CERT_FILE", bundle)
    return await problem_of(["sh", "-c", _EXIT_WITH_INPUT, "sh", *argv], SECONDS, output_tail, env=env, cwd="/")


def _add(files: dict[str, str], prefix: Path) -> None:
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text, "utf-8")


def _finish(prefix: Path, folder: Path) -> None:
    for record in prefix.glob("*.dist-info/direct_url.json"):  # an address can hold a password
        record.unlink()
    for path in [prefix, *prefix.rglob("*")]:
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    prefix.rename(folder)
