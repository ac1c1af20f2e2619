"""What runs on the cluster: a `Player` behind an async actor."""

import asyncio
import os
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from rollcage.errors import ExecutorError, RollcageError, UsageError, describe
from rollcage.hosting import Player
from rollcage.records import Job, Json, loads
from rollcage_ray.parcel import Parcel


class Actor:
    """Errors are returned, since Ray would wrap a raised one in a class and a traceback of its own."""

    def __init__(self) -> None:
        self._held = AsyncExitStack()

    async def start(self, tables: Json, parcel: Parcel, variables: dict[str, str]) -> RollcageError | None:
        os.environ.pop("ROLLCAGE_TOKEN", None)
        os.environ.update(variables)
        folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="rollcage-ray-")))
        os.chdir(folder)
        if parcel.taskset:  # Ray passes on the driver's path, and a node may have an older copy of the folder there
            sys.path[:] = [entry for entry in sys.path if entry != parcel.origin]
        try:
            self._player = await self._held.enter_async_context(Player(parcel.unpack(folder, tables)))
        except Exception as error:
            await self.close()
            return _portable(error, "On a node of the cluster: ")
        return None

    async def play(self, job: bytes) -> bytes | RollcageError:
        try:
            return await self._player.play(Job.model_validate(loads(job)))
        except Exception as error:
            return _portable(error)

    async def live(self) -> None:
        """Never returns, so its caller learns of a death even while nothing is being played."""
        await asyncio.Event().wait()

    async def close(self) -> None:
        await self._held.aclose()


def _portable(error: Exception, prefix: str = "") -> RollcageError:
    return (UsageError if isinstance(error, UsageError) else ExecutorError)(prefix + describe(error))
