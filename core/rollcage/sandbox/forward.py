"""Joining a stream of the link to a TCP connection on the host."""

import asyncio
from typing import Protocol

from rollcage.errors import SandboxError
from rollcage.sandbox.guest import CHUNK


class Duplex(Protocol):
    """What is needed of a stream of the link."""

    async def read(self) -> bytes: ...
    async def write(self, data: bytes) -> None: ...
    def write_eof(self) -> None: ...
    def abort(self) -> None: ...
    async def outcome(self) -> object: ...


async def splice(stream: Duplex, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Carry bytes both ways until the guest has finished with the connection. Each way can close on its own."""

    async def inward() -> None:
        try:
            while data := await reader.read(CHUNK):
                await stream.write(data)
            stream.write_eof()
        except (OSError, SandboxError):
            stream.abort()

    feeding = asyncio.create_task(inward())
    try:
        while data := await stream.read():
            writer.write(data)
            await writer.drain()
        writer.write_eof()
        await stream.outcome()
    except (OSError, ValueError, SandboxError):
        writer.transport.abort()
    finally:
        feeding.cancel()
        writer.close()
