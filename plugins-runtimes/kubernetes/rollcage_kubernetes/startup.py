"""Waiting for a new pod, and telling the user what holds it up."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable

from rollcage.errors import RollcageError, SandboxError
from rollcage_kubernetes.api import Api
from rollcage_kubernetes.pod import Pod

log = logging.getLogger("rollcage.kubernetes")

QUIET_SECONDS = 5  # without news of a pod, after which its events are read. That is done for one pod at a time.


class Startup:
    """The wait for one runtime's pods. Each reason for waiting is shown once."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._shown: set[str] = set()
        self._asked_at = 0.0

    async def until(self, pod: Pod, condition: Callable[[], object]) -> None:
        """Raises `SandboxError` if the pod ends first. The caller sets the deadline."""
        while not pod.end and not condition():
            self._show(pod, pod.obstacle())
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    await pod.changed()
            except TimeoutError:
                self._show(pod, pod.obstacle() or await self._warning(pod))
        if pod.end:
            raise SandboxError(f"Kubernetes could not start a sandbox: {pod.end.cause}")

    def _show(self, pod: Pod, reason: str | None) -> None:
        if reason and (kind := re.sub(r"\S*\d\S*", "", reason)) not in self._shown:
            self._shown.add(kind)
            log.warning("Waiting for the pod %s, for up to deadlines.provision: %s", pod.name, reason[:1000])

    async def _warning(self, pod: Pod) -> str | None:
        """Only events tell of a volume or a network that the node cannot set up, and they tell of a pull sooner."""
        if time.monotonic() - self._asked_at < QUIET_SECONDS:
            return None
        self._asked_at = time.monotonic()
        wanted = f"involvedObject.name={pod.name},type=Warning"
        with contextlib.suppress(RollcageError, TimeoutError):  # the right to read them is optional
            async with asyncio.timeout(5):
                events = await self._api.call("GET", self._api.events, fieldSelector=wanted)
            failures = [event for event in events["items"] if event.get("reason", "").startswith("Failed")]
            return max((str(event.get("message", "")) for event in failures), key=len, default=None)
        return None
