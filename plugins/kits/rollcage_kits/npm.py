"""Node, and npm packages installed for it, for any Linux image that has glibc."""

import hashlib
import json
import logging
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from typing import Annotated

import filelock
from pydantic import AfterValidator, Field

from rollcage.contracts import Kit, Packed, Settings, in_thread, uninterrupted
from rollcage.errors import SandboxError
from rollcage_kits import conda
from rollcage_kits.child_process import output_tail, problem_of

log = logging.getLogger("rollcage.kits")

NODE = "/.rollcage-kits/node"
SECONDS = 1800.0

# Conda's and npm's names for each architecture.
_PLATFORMS = {"x86_64": ("linux-64", "x64"), "aarch64": ("linux-aarch64", "arm64")}
# What the user's npmrc may not change, as the folder is cached by its packages alone.
_OPTIONS = (
    "--ignore-scripts --omit=dev --include=optional --os=linux --libc=glibc --no-global --no-dry-run --bin-links "
    "--install-strategy=hoisted --umask=022 --no-audit --no-fund --no-update-notifier --no-color --loglevel=error"
)
# Loaded before npm, so that it ends when its input closes and never outlives its run.
_EXIT_WITH_INPUT = (
    'data:text/javascript,process.stdin.on("end",()=>process.kill(process.pid,"SIGKILL")).resume().unref()'
)


def _exact(version: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+([-+][\w.+-]+)?", version, re.ASCII):
        raise ValueError(f"{version!r} is not an exact version, such as 1.2.3. A kit is never updated once it is built")
    return version


NpmVersion = Annotated[str, AfterValidator(_exact)]
Name = Annotated[str, Field(pattern=r"^(@[\w~-][\w.~-]*/)?[\w~-][\w.~-]*$")]


class NpmKit(Kit):
    """A kit of Node and npm packages. `Packed.argv` starts Node. `modules` and `commands` lead to the packages."""

    class Config(Settings):
        packages: dict[Name, NpmVersion] = Field(min_length=1)
        omit: tuple[str, ...] = ()
        """Files under `node_modules` to leave out."""
        lock: Path | None = None
        """A `package-lock.json` that pins their dependencies. npm resolves afresh only what it does not satisfy."""

    config: Config

    async def pack(self, architecture: str) -> Packed:
        if architecture not in _PLATFORMS:
            raise SandboxError(f"Node is packed for {' and '.join(_PLATFORMS)}, not {architecture}.")
        subdir, cpu = _PLATFORMS[architecture]
        node = await _node(subdir)
        pins = [await in_thread(self.config.lock.read_text, "utf-8")] if self.config.lock else []
        recipe = json.dumps([self.config.packages, _OPTIONS, *self.config.omit, *pins], sort_keys=True)
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
        folder = node.with_name(f"npm-{subdir}-{digest}")
        if not folder.is_dir():
            async with filelock.AsyncFileLock(f"{folder}.lock", run_in_executor=False):
                if not folder.is_dir():
                    await _build(self.config, cpu, folder)
        return Packed({"/.rollcage-kits/npm": folder, NODE: node}, [f"{NODE}/bin/node"])

    @staticmethod
    def modules(packed: Packed) -> str:
        """The `node_modules` folder in the sandbox."""
        return f"{_place(packed)}/node_modules"

    @staticmethod
    def commands(packed: Packed) -> str:
        """The folder there with `node` and the commands of the named packages, but not of their dependencies."""
        return f"{_place(packed)}/bin"


def _place(packed: Packed) -> str:
    return next(place for place in packed.mounts if place != NODE)


async def _node(subdir: str) -> Path:
    return await conda.folder(conda.Recipe("node", subdir, ["nodejs >=24.16,<25"], NODE, ("include", "share")))


def _host() -> str:
    if sys.platform == "darwin":
        return "osx-arm64" if platform.machine() == "arm64" else "osx-64"
    return f"linux-{platform.machine().replace('x86_64', '64')}"


async def _build(config: NpmKit.Config, cpu: str, folder: Path) -> None:
    """Under the lock. A folder that exists is whole, and is never changed."""
    named = ", ".join(f"{name}@{version}" for name, version in config.packages.items())
    log.warning("Installing %s from npm. This happens once, and can take minutes.", named)
    staging = Path(f"{folder}.partial")
    try:
        await uninterrupted(in_thread(shutil.rmtree, staging, ignore_errors=True))  # what a killed run left
        _begin(config, staging)
        if problem := await run_npm(staging, f"--cpu={cpu}"):
            raise SandboxError(f"Could not install {named} from npm: {problem}")
        _finish(config, staging, folder)
    except OSError as error:
        raise SandboxError(f"Could not install {named} from npm: {error}") from error
    finally:
        await uninterrupted(in_thread(shutil.rmtree, staging, ignore_errors=True))


async def run_npm(prefix: Path, *options: str) -> str | None:
    """Install what the `package.json` in this folder names. Returns what went wrong, if anything."""
    node = await _node(_host())
    npm = [f"{node}/bin/node", "--import", _EXIT_WITH_INPUT, f"{node}/lib/node_modules/npm/bin/npm-cli.js"]
    argv = [*npm, "install", f"--prefix={prefix}", *_OPTIONS.split(), *options]
    env = dict(os.environ)
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # Node reads only its own name
        if bundle := env.get(variable):
            env.setdefault("NODE_EXTRA_CA_CERTS", bundle)
    return await problem_of(argv, SECONDS, _error_text, env=env, cwd=prefix, umask=0o022)


def _error_text(output: str) -> str:
    return output_tail(output.replace("npm error", ""))


def _begin(config: NpmKit.Config, prefix: Path) -> None:
    prefix.mkdir()
    (prefix / "package.json").write_text(json.dumps({"private": True, "dependencies": config.packages}))
    if config.lock:
        shutil.copyfile(config.lock, prefix / "package-lock.json")


def _finish(config: NpmKit.Config, prefix: Path, folder: Path) -> None:
    # These record the registry's address, which can hold a password.
    for lock in ("package-lock.json", "node_modules/.package-lock.json"):
        (prefix / lock).unlink(missing_ok=True)
    for name in config.omit:
        (prefix / "node_modules" / name).unlink(missing_ok=True)
    commands = prefix / "bin"
    commands.mkdir()
    (commands / "node").symlink_to(f"{NODE}/bin/node")
    for link in prefix.glob("node_modules/.bin/*"):
        if link.name != "node" and any(link.readlink().is_relative_to(f"../{name}") for name in config.packages):
            (commands / link.name).symlink_to(f"../node_modules/.bin/{link.name}")
    for own, mode in {prefix: 0o755, commands: 0o755, prefix / "package.json": 0o644}.items():
        own.chmod(mode)
    prefix.rename(folder)
