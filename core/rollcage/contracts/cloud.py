"""A base for runtimes whose boxes are a provider's, and cost money."""

import asyncio
import fcntl
import hashlib
import os
import random
import shlex
import tarfile
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, TypeVar

from pydantic import Field

from rollcage.concurrency import in_thread
from rollcage.contracts.runtime import Runtime, RuntimeSettings
from rollcage.errors import SandboxError, UsageError, describe

T = TypeVar("T")

Trouble = Literal["passing", "account", "final"]
"""Worth another try; a bad key, quota or payment, which stops the run; or the end of this one call."""

TRIES = 6
FIRST_WAIT = 0.5  # seconds

_random = random.SystemRandom()


class CloudRuntime(Runtime):
    """`spawn` is called again whenever a stream drops, and only ASCII passes through its pipes."""

    class Config(RuntimeSettings):
        lease_seconds: float = Field(default=600, ge=1, le=86_400)
        """How long a box outlives a host that has vanished."""
        creates_per_second: float = Field(default=5, gt=0)
        """For all of this user's processes on this machine together."""

    config: Config
    title: ClassVar[str]
    credentials: ClassVar[tuple[str, ...]]
    """The variables that must be set."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._line = asyncio.Lock()

    @abstractmethod
    def classify(self, error: Exception) -> Trouble:
        """What an exception of the provider's SDK means."""

    @abstractmethod
    async def renew(self, name: str) -> None:
        """Make the box last `lease_seconds` from now. The core calls this three times in each lease."""

    @abstractmethod
    async def upload(self, name: str, source: Path, path: str) -> None:
        """Copy a file into the box by the provider's own transfer, which is quicker than the link."""

    def check(self) -> None:
        if missing := [name for name in self.credentials if not os.environ.get(name, "").strip()]:
            raise UsageError(f"{self.title} needs credentials: set {' and '.join(missing)}.")

    def secrets(self) -> Sequence[str]:
        return [os.environ.get(name, "").strip() for name in self.credentials]

    async def request(self, purpose: str, call: Callable[[], Awaitable[T]], seconds: float = 60) -> T:
        """Make a call that is safe to repeat, with a deadline for each try. `purpose` completes "could not ..."."""
        for tries in range(1, TRIES + 1):
            deadline = asyncio.timeout(seconds)
            try:
                async with deadline:
                    return await call()
            except SandboxError:
                raise
            except Exception as error:
                trouble = "passing" if deadline.expired() else self.classify(error)
                cause = f"no answer within {seconds:g} s" if deadline.expired() else describe(error)
            if trouble != "passing" or tries == TRIES:
                break
            await asyncio.sleep(FIRST_WAIT * 2 ** (tries - 1) * _random.uniform(0.5, 1))
        for secret in filter(None, self.secrets()):
            cause = cause.replace(secret, "[redacted]")
        raise SandboxError(f"{self.title} could not {purpose}: {cause[:2000]}", fatal=trouble == "account")

    async def queue(self) -> None:
        """Wait until another box may be made. The time of the last is kept in a file, which other processes share."""
        async with self._line:
            while (wait := _take_turn(self.title, 1 / self.config.creates_per_second)) > 0:  # noqa: ASYNC110
                await asyncio.sleep(wait)

    async def deliver(self, name: str, mounts: Mapping[str, Path]) -> None:
        """Stand in for `mounts` by copying them into a new box, which needs `sh`, `tar` and `gzip`."""
        for number, (target, source) in enumerate(mounts.items()):
            archive, place = f"/tmp/.{name}-{number}.tgz", shlex.quote(target)
            await self.upload(name, await in_thread(lambda source=source: _archive(source)), archive)  # type: ignore[misc]
            script = f"mkdir -p {place} && tar -xzf {archive} -C {place} 2>&1 && echo unpacked"
            await self.request(f"unpack {target}", lambda script=script: self._succeed(name, script), 600)  # type: ignore[misc]

    async def _succeed(self, name: str, script: str) -> None:
        pipe, output = await self.spawn(name, ["sh", "-c", script]), b""
        try:
            while chunk := await pipe.read():
                output = (output + chunk)[-2000:]
        finally:
            errors = await pipe.close()
        if not output.endswith(b"unpacked\n"):
            raise SandboxError(f"a kit could not be unpacked: {output.decode(errors='replace')} {errors}".strip())


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rollcage/cloud")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _take_turn(provider: str, gap: float) -> float:
    """Zero if the turn was taken, and otherwise how long to wait for the next."""
    with (_cache() / f"{provider}.last").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        since = time.time() - float(file.read() or 0)
        if 0 <= since < gap:
            return gap - since
        file.truncate(0)
        file.write(repr(time.time()))
        return 0


def _archive(folder: Path) -> Path:
    """Made once for the machine, since a kit's folder never changes."""

    def roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    identity = f"{folder.resolve()} {folder.stat().st_mtime_ns}"
    path = _cache() / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.tgz"
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tarfile.open(path.with_suffix(".partial"), "w:gz", compresslevel=1) as archive:
                archive.add(folder, ".", filter=roots)
            path.with_suffix(".partial").rename(path)
    return path
