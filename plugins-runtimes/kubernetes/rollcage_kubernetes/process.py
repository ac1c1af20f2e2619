"""A process in a pod as a `Pipe`, over the API server's `exec`."""

from __future__ import annotations

import asyncio
import json
import shlex
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from rollcage.contracts import Pipe, RemotePipe
from rollcage.errors import SandboxError
from rollcage_kubernetes.api import Api
from rollcage_kubernetes.containers import BUSYBOX
from rollcage_kubernetes.pod import Pod

if TYPE_CHECKING:
    import aiohttp

HEARTBEAT = 30  # seconds, so that a load balancer keeps an idle stream

_PROTOCOL = "v4.channel.k8s.io"  # the API server passes this one on, and would have to translate version 5
_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([channel]) for channel in range(4))  # the first byte of a message
# A command goes in the URL, which proxies limit and audit logs keep. So the real one is the first line of the input.
_READ_AND_RUN = "newline='\n'; IFS= read -r rollcage_line && eval \"exec $rollcage_line\""


async def start(api: Api, pod: Pod, container: str, argv: Sequence[str], *, heartbeat: bool = True) -> Pipe:
    """Nothing runs until the stream is open, so a request that is repeated never starts a second process."""
    query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
    query += [("command", word) for word in (BUSYBOX, "sh", "-c", _READ_AND_RUN)]

    async def connect() -> aiohttp.ClientWebSocketResponse[bool]:
        if pod.end or "terminated" in pod.state_of(container):
            raise SandboxError(pod.end.cause if pod.end else f"its container {container} has ended")
        pod.attaching += 1
        try:
            return await api.websocket(
                f"{api.pods}/{pod.name}/exec", query, _PROTOCOL, HEARTBEAT if heartbeat else None
            )
        except BaseException:
            pod.note_stream_failure()
            raise
        finally:
            pod.attaching -= 1

    stream = _Stream(await api.patiently(connect), pod)
    pipe = RemotePipe(stream.output(), stream.errors(), stream.send, stream.close)
    try:
        await stream.send(shlex.join(argv).replace("\n", "'\"$newline\"'").encode() + b"\n")
    except OSError:
        pass  # reading tells why
    except BaseException:
        await pipe.close()
        raise
    return pipe


class _Stream:
    """One WebSocket, which carries a process's input, its two outputs and its exit."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[bool], pod: Pod) -> None:
        self._socket = socket
        self._pod = pod
        self._errors = asyncio.Queue[bytes]()

    async def output(self) -> AsyncIterator[bytes]:
        """Ends once the process has exited, and raises `ConnectionError` at any other end."""
        try:
            async for message in self._socket:
                if self._pod.end:  # what a pod says while it is being taken down must not be scored
                    raise ConnectionResetError(self._pod.end.cause)
                if not isinstance(message.data, bytes):
                    break
                channel, data = message.data[:1], message.data[1:]
                if channel == _STDOUT:
                    yield data
                elif channel == _STDERR and data:
                    self._errors.put_nowait(data)
                elif channel == _STATUS and data:
                    status = json.loads(data)
                    if status["status"] != "Success" and status.get("reason") != "NonZeroExitCode":
                        raise ConnectionResetError(status.get("message"))
                    return
            self._pod.note_stream_failure()
            raise ConnectionResetError("the stream from the API server was lost")
        finally:
            self._errors.put_nowait(b"")

    async def errors(self) -> AsyncIterator[bytes]:
        while data := await self._errors.get():
            yield data

    async def send(self, data: bytes) -> None:
        await self._socket.send_bytes(_STDIN + data)

    async def close(self) -> None:
        await self._socket.close()
