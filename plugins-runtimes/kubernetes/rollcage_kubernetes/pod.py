"""What this process knows of one of its pods, and what that state means."""

import asyncio
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rollcage.records import Json
from rollcage_kubernetes.containers import HELPER, INSPECTOR, MAIN

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_BUSY_REGISTRY = re.compile(r"QPS exceeded|too ?many ?requests|Bad Gateway|Service Unavailable", re.IGNORECASE)
_OWN_DISK_LIMIT = re.compile(r"exceeded its local ephemeral storage limit|usage exceeds the total limit")


@dataclass(frozen=True)
class End:
    """Why a pod is of no more use."""

    cause: str
    inside: bool = False
    """Whether what ran in the pod brought that about."""


class Pod:
    """A sandbox's pod. The watch keeps `state` up to date."""

    def __init__(self, name: str, kits: Mapping[str, Path]) -> None:
        self.name = name
        self.kits = kits
        self.state: Json = {}
        self.created_at = math.inf
        """When the API server was known to have it, on the monotonic clock."""
        self.stream_failed_at = -math.inf
        self.attaching = 0
        """How many `exec` requests are waiting for an answer."""
        self.end: End | None = None
        self.restarts_allowed: dict[str, int] = {}
        """For each container that may be started again while the pod starts."""
        self._pull_errors: dict[str, str] = {}
        self._changed = asyncio.Event()

    def update(self, state: Json) -> None:
        self.state = state
        for name, status in self.containers.items():
            waiting = status["state"].get("waiting", {})
            if waiting.get("reason") in _PULL_FAILURES and waiting["reason"] != "ImagePullBackOff":
                self._pull_errors[name] = waiting.get("message", "")
        self.conclude(self._ended_from_outside() or self._ended_by_container())

    def conclude(self, end: End | None) -> None:
        self.end = self.end or end
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed(self) -> None:
        await self._changed.wait()

    def note_stream_failure(self) -> None:
        self.stream_failed_at = time.monotonic()

    def note_started(self) -> None:
        """From now on a service that is started again would have lost its files."""
        self.restarts_allowed = {name: status["restartCount"] for name, status in self.containers.items()}

    @property
    def containers(self) -> dict[str, Json]:
        """Each one's status."""
        status = self.state.get("status", {})
        listed = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        return {each["name"]: each for each in listed}

    def state_of(self, container: str) -> Json:
        """A table with one key, `waiting`, `running` or `terminated`, or none before the pod is on a node."""
        state: Json = self.containers.get(container, {}).get("state", {})
        return state

    def has_started(self) -> bool:
        """Whether the sandbox runs, and has passed its health check if it has one."""
        return bool(self.containers.get(MAIN, {}).get("started"))

    def obstacle(self) -> str | None:
        """What a pod that has not started is waiting for, if the cluster says."""
        for condition in self.state.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
                return str(condition.get("message") or condition.get("reason"))
        return next(iter(self._pull_errors.values()), None)

    def _ended_from_outside(self) -> End | None:
        status = self.state.get("status", {})
        words = status.get("message", "").strip()
        if status.get("reason") == "Evicted" and _OWN_DISK_LIMIT.search(words):
            return End(f"it wrote more than its disk's limit: {words}", inside=True)
        for condition in status.get("conditions", ()):
            if (condition["type"], condition["status"]) == ("DisruptionTarget", "True"):
                return End(f"its pod was evicted: {condition.get('message') or condition.get('reason')}")
        if self.state["metadata"].get("deletionTimestamp"):
            return End("its pod was deleted from outside")
        if status.get("reason") and status.get("phase") == "Failed":
            return End(f"its node ended its pod: {status['reason']}. {words}".strip())
        return None

    def _ended_by_container(self) -> End | None:
        for name, status in self.containers.items():
            if end := self._cannot_start(name, status) or self._has_exited(name, status):
                return end
        if self.state.get("status", {}).get("phase") in ("Failed", "Succeeded"):
            return End("its pod has ended")
        return None

    def _cannot_start(self, name: str, status: Json) -> End | None:
        waiting = status["state"].get("waiting", {})
        words = self._pull_errors.get(name) or waiting.get("message", "")
        if waiting.get("reason") == "CreateContainerConfigError":
            return End(f"its container {name} cannot be made: {words}")
        if waiting.get("reason") not in _PULL_FAILURES or _BUSY_REGISTRY.search(words):
            return None
        key = "runtime.helper_image" if name == HELPER else "the image's name"
        return End(f"the image {status['image']} cannot be pulled: {words}. Check {key}, and runtime.pull_secrets.")

    def _has_exited(self, name: str, status: Json) -> End | None:
        exited = status["state"].get("terminated")
        spec = self._spec_of(name)
        is_step = "restartPolicy" not in spec and spec in self.state["spec"].get("initContainers", ())
        if exited and is_step and not exited["exitCode"]:
            return None
        if exited or status["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff":
            exits = status["restartCount"] + 1
        else:
            exits = status["restartCount"]
        if exits <= self.restarts_allowed.get(name, 0):
            return None
        return self._explain_exit(name, exited or status.get("lastState", {}).get("terminated", {}))

    def _explain_exit(self, name: str, exited: Json) -> End:
        subject = "it" if name == MAIN else f"its container {name}"
        if exited.get("reason") == "OOMKilled":
            limit = self._spec_of(name).get("resources", {}).get("limits", {}).get("memory")
            if not limit:
                return End("its node ran out of memory")
            return End(f"{subject} ran out of memory, at its limit of {limit}", inside=True)
        log = exited.get("message", "").strip()
        words = f"its container {name} ended with status {exited.get('exitCode')}" + (f": {log}" if log else "")
        # Nothing in a container can kill its first process, so status 137 is from outside, as at a node's restart.
        is_outside = exited.get("exitCode") in (None, 137, 255) or name in (HELPER, INSPECTOR)
        return End(words, inside=not is_outside)

    def _spec_of(self, container: str) -> Json:
        spec = self.state["spec"]
        listed = [*spec.get("initContainers", ()), *spec["containers"]]
        return next((each for each in listed if each["name"] == container), {})
