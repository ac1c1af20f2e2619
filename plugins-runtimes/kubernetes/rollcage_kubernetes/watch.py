"""The one watch that keeps all of a process's pods up to date."""

import asyncio
import json
import logging
import os
import random
import time

from rollcage.errors import describe
from rollcage_kubernetes.api import Api
from rollcage_kubernetes.pod import End, Pod

log = logging.getLogger("rollcage.kubernetes")

LABEL = "rollcage.watch"
DELETED = End("its pod was deleted from outside")

_random = random.SystemRandom()


class Watch:
    """A watch on the pods that have its `labels`. It begins with the first pod, and again whenever it is cut off."""

    def __init__(self, api: Api) -> None:
        self.pods: dict[str, Pod] = {}
        self.labels = {LABEL: os.urandom(8).hex()}
        self._api = api
        self._selector = f"{LABEL}={self.labels[LABEL]}"
        self._following: asyncio.Task[None] | None = None

    def add(self, pod: Pod) -> None:
        """Call it before the pod is made, so that no change is missed."""
        self.pods[pod.name] = pod
        self._following = self._following or asyncio.create_task(self._follow())

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    async def _follow(self) -> None:
        while True:
            try:
                await self._stream(await self._list())
            except Exception as error:  # pods would wait in vain if this task ended
                log.debug("The watch of pods was cut off: %s", describe(error))
            await asyncio.sleep(_random.uniform(0.5, 1.5))

    async def _list(self) -> str:
        """Catch up with what happened unwatched. Returns the version from which to go on."""
        asked_at = time.monotonic()
        listing = await self._api.call("GET", self._api.pods, labelSelector=self._selector)
        states = {state["metadata"]["name"]: state for state in listing["items"]}
        for name, pod in self.pods.items():
            if name in states:
                pod.update(states[name])
            elif pod.created_at < asked_at:
                pod.conclude(DELETED)
        return str(listing["metadata"]["resourceVersion"])

    async def _stream(self, version: str) -> None:
        async with await self._api.watch(
            self._api.pods, labelSelector=self._selector, resourceVersion=version
        ) as reply:
            async for line in reply.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                if pod := self.pods.get(event["object"]["metadata"].get("name")):
                    pod.update(event["object"])
                    if event["type"] == "DELETED":
                        pod.conclude(DELETED)
