"""The lease that ends a process's pods when its host has vanished.

A pod's own deadline cannot be extended, but a Job's can. So one Job, which runs nothing, owns all of the process's
pods. Once its deadline passes, the cluster's own controllers delete it, and the pods with it.
"""

import asyncio
import logging
import math
import os
import time

from rollcage.errors import RollcageError
from rollcage.records import Json
from rollcage_kubernetes.api import Api, Refusal

log = logging.getLogger("rollcage.kubernetes")


class Lease:
    """A Job whose deadline is kept `seconds` ahead. Times are the wall clock's, which runs on while a host sleeps."""

    def __init__(self, api: Api, seconds: float, image: str) -> None:
        self._api = api
        self._seconds = seconds
        self._image = image
        self._name: str | None = None
        self._uid: str | None = None
        self._began = self._renewed = 0.0
        self._renewing = asyncio.Lock()
        self._keeping: asyncio.Task[None] | None = None

    async def owner(self) -> Json:
        """A pod's reference to the Job. One that has run out, as while the host slept, is replaced."""
        await self._renew(older_than=self._seconds / 2)
        self._keeping = self._keeping or asyncio.create_task(self._keep())
        return {"apiVersion": "batch/v1", "kind": "Job", "name": self._name, "uid": self._uid}

    async def close(self) -> None:
        if self._keeping:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])
        if self._name:
            await self._api.delete(f"{self._api.jobs}/{self._name}")

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            try:
                await self._renew(older_than=0)
            except RollcageError as error:
                log.warning("The lease of this run's pods was not renewed: %s", error)

    async def _renew(self, older_than: float) -> None:
        async with self._renewing:
            now = time.time()
            if self._uid and 0 <= now - self._renewed < older_than:
                return
            if not (self._uid and await self._extend(now)):
                await self._create(now)
            self._renewed = now

    async def _extend(self, now: float) -> bool:
        """Returns whether the Job was still alive."""
        change = {"spec": {"activeDeadlineSeconds": math.ceil(max(now - self._began, 0) + self._seconds)}}
        try:
            job = await self._api.call("PATCH", f"{self._api.jobs}/{self._name}", change)
        except Refusal as refusal:
            if refusal.status == 404:
                return False
            raise
        conditions = {condition["type"] for condition in job["status"].get("conditions", ())}
        return not (conditions & {"FailureTarget", "Failed"} or job["metadata"].get("deletionTimestamp"))

    async def _create(self, now: float) -> None:
        self._name, self._uid, self._began = f"rollcage-lease-{os.urandom(6).hex()}", None, now
        template = {"restartPolicy": "Never", "containers": [{"name": "unused", "image": self._image}]}
        job = {
            "metadata": {"name": self._name, "labels": {"app.kubernetes.io/managed-by": "rollcage"}},
            "spec": {
                "parallelism": 0,
                "completions": 1,
                "activeDeadlineSeconds": math.ceil(self._seconds),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": template},
            },
        }
        try:
            made = await self._api.call("POST", self._api.jobs, job)
        except Refusal as refusal:
            if refusal.status != 409:
                raise
            made = await self._api.call("PATCH", f"{self._api.jobs}/{self._name}", {})  # only the reply was lost
        self._uid = made["metadata"]["uid"]
