"""A box is a pod. The client library is imported late, as every runtime's module is loaded to choose the default."""

import asyncio
import contextlib
import os
import re
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import rollcage as rc
from rollcage.contracts import Box, CloudRuntime, Pipe, Trouble, in_thread
from rollcage.errors import SandboxError, UsageError
from rollcage.records import Json
from rollcage_kubernetes import containers, credentials, manifest, process, rights
from rollcage_kubernetes.api import Api, Refusal
from rollcage_kubernetes.containers import HELPER, INSPECTOR, MAIN
from rollcage_kubernetes.lease import Lease
from rollcage_kubernetes.pod import Pod
from rollcage_kubernetes.services import FILES, Services, container_of
from rollcage_kubernetes.settings import KubernetesSettings
from rollcage_kubernetes.startup import Startup
from rollcage_kubernetes.watch import DELETED, Watch

RUN_LABEL = "rollcage.run"
CALL_SECONDS = 300  # longer than the API's own wait for a server that is away
REPORT_SECONDS = 4  # in which a kubelet reports a container's end
AFTERMATH = 90  # seconds after trouble with its stream, in which a lost guest is not held against the agent

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_NO_NAMESPACE = re.compile(r'namespaces ".*" not found')
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Kubernetes(CloudRuntime):
    """A runtime whose boxes are pods in one namespace of a cluster.

    Where a method runs something in a box, `POD:CONTAINER` names another container than the sandbox's own.
    """

    Config = KubernetesSettings  # type: ignore[assignment]  # a cloud's keys for snapshots and egress do not apply
    config: KubernetesSettings  # type: ignore[assignment]
    title, credentials = "Kubernetes", ()
    capabilities = frozenset(
        {"isolation", "remote", "one_disk", "images", "compose", "limits", "disk", "gpus", "users", "mounts"}
    )
    inherited_capabilities = frozenset({"reconnect", "quota", "ready"})

    def __init__(self, config: KubernetesSettings) -> None:
        super().__init__(config)  # type: ignore[arg-type]
        self._closing = contextlib.AsyncExitStack()
        self._checking = asyncio.Lock()
        self._has_rights = False
        self._images: dict[str, Box] = {}
        """The settings of each image that has been inspected."""
        self._services: dict[str, Services] = {}
        """By the name of the pod."""

    def check(self) -> None:
        credentials.find(self.config)

    def admit(self, spec: rc.SandboxSpec) -> None:
        if spec.processes:
            raise UsageError("Kubernetes limits processes for a whole node, with podPidsLimit: drop `processes`.")
        policies = {str(spec.network or "none"), *map(str, filter(None, [spec.setup_network, spec.scoring_network]))}
        try:
            breach = next(manifest.breaches(self.config.pod, has_network=policies == {"open"}), None)
        except (AttributeError, TypeError):
            raise UsageError("runtime.pod is not shaped like a pod: check its containers and volumes.") from None
        if breach:
            raise UsageError(f"runtime.pod would not isolate a sandbox: {breach}.")
        if spec.compose:
            Services(spec.compose)

    async def start(self) -> None:
        """Makes no request, since the reaper and `gc` start a runtime only to list and delete."""
        try:
            self._api = Api(await in_thread(credentials.find, self.config))
        except UsageError as error:
            raise SandboxError(str(error), fatal=True) from None
        self._watch = Watch(self._api)
        self._startup = Startup(self._api)
        self._lease = Lease(self._api, self.config.lease_seconds, self.config.helper_image)
        for part in (self._api, self._lease, self._watch):
            self._closing.push_async_callback(part.close)

    async def close(self) -> None:
        await self._closing.aclose()

    async def prepare(self, spec: rc.SandboxSpec) -> None:
        async with self._checking:
            if not self._has_rights:
                await self.request("check its rights", partial(rights.check, self._api), CALL_SECONDS)
                self._has_rights = True

    async def architecture(self, spec: rc.SandboxSpec) -> str:
        name = manifest.architecture(self.config)
        return _ARCHITECTURES.get(name, name)

    async def create(self, name: str, spec: rc.SandboxSpec, mounts: Mapping[str, Path]) -> Box:
        pod, services = Pod(name, mounts), None
        if spec.compose:
            services = self._services[name] = await in_thread(Services, spec.compose)
            pod.restarts_allowed = services.restarts_allowed()
        is_new = manifest.image_of(spec, services) not in self._images
        body = await in_thread(manifest.build, self.config, spec, mounts, services, is_new)
        labels = {"app.kubernetes.io/managed-by": "rollcage", RUN_LABEL: self.run_of(name)} | self._watch.labels
        owner = await self.request("make the Job that holds its lease", self._lease.owner, CALL_SECONDS)
        body = manifest.merged(body, {"metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}})
        self._watch.add(pod)
        admitted = await self.request("make a pod", partial(self._post, body), CALL_SECONDS, limited=True)
        pod.created_at = time.monotonic()
        if breach := next(manifest.breaches(admitted, has_network=spec.network == "open"), None):
            raise SandboxError(
                f"The cluster changed a pod so that it would not isolate a sandbox: {breach}. "
                "Exempt these pods from that policy, as with a label in runtime.pod."
            )
        return Box()

    async def _post(self, body: Json) -> Json:
        try:
            return await self._api.call("POST", self._api.pods, body, fieldValidation="Strict")
        except Refusal as refusal:
            if refusal.status != 409:
                raise
        return await self._api.call("GET", f"{self._api.pods}/{body['metadata']['name']}")  # only a reply was lost

    async def ready(self, name: str) -> None:
        pod = self._watch.pods[name]
        if pod.kits:  # which a Compose project always has
            await self._startup.until(pod, lambda: "running" in pod.state_of(HELPER))
            await self._fill(pod)
        await self._startup.until(pod, pod.has_started)
        pod.note_started()

    async def _fill(self, pod: Pod) -> None:
        """Send the helper the kits and the services' files, and let it end."""
        helper = f"{pod.name}:{HELPER}"
        await self.deliver(helper, pod.kits)
        with tempfile.NamedTemporaryFile() as archive:
            if pod.name in self._services and await in_thread(self._services[pod.name].pack_files, archive):
                await self.upload(helper, Path(archive.name), "/tmp/files.tar")
                await self.run("unpack the services' files", helper, f"tar -xf /tmp/files.tar -C {FILES}", 600)
        while "running" in pod.state_of(HELPER) and not pod.end:
            with contextlib.suppress(SandboxError):  # its end can cut the reply short
                await self.run("start a pod", helper, f"touch {containers.DELIVERED}")
            await _settled(pod, lambda: "running" not in pod.state_of(HELPER), 30)

    async def apply_image(self, name: str, spec: rc.SandboxSpec, box: Box) -> Box:
        services = self._services.get(name)
        image = manifest.image_of(spec, services)
        if report := self._watch.pods[name].state_of(INSPECTOR).get("terminated"):
            try:
                self._images[image] = containers.inspected(report.get("message", ""))
            except ValueError:
                raise SandboxError(f"Kubernetes did not report the user and work folder of {image}") from None
        return services.apply(self._images[image]) if services else self._images[image]

    async def spawn(self, name: str, argv: Sequence[str], *, heartbeat: bool = True) -> Pipe:
        name, _, container = name.partition(":")
        if name not in self._watch.pods:
            raise SandboxError(f"the pod {name} has been removed")
        start = partial(process.start, self._api, self._watch.pods[name], container or MAIN, argv, heartbeat=heartbeat)
        return await self.request("start a process", start, CALL_SECONDS)

    async def service(self, name: str, service: str) -> tuple[Box, Callable[[Sequence[str]], Awaitable[Pipe]]]:
        container = f"{name}:{container_of(service)}"
        ask = partial(self._output, container, [containers.BUSYBOX, "pwd"])
        workdir = await self.request(f"enter the service {service}", ask, CALL_SECONDS)
        return Box(workdir=workdir), partial(self.spawn, container)

    async def upload(self, name: str, source: Path, path: str) -> None:
        """Only the helper is sent files this way. A stream's input cannot be closed, so it is told their size."""
        size = await in_thread(os.path.getsize, source)
        argv = ["sh", "-c", f'head -c {size} >"$0" && [ $(stat -c %s "$0") = {size} ] && echo stored', path]
        await self.request("upload a file", partial(self._output, name, argv, source), 1800)

    async def _output(self, name: str, argv: Sequence[str], source: Path | None = None) -> str:
        """The line that a command prints on success, with that file as its input."""
        pipe, output = await self.spawn(name, argv, heartbeat=False), b""
        try:
            with await in_thread(lambda: (source or Path(os.devnull)).open("rb")) as file:
                while data := file.read(1 << 18):
                    await pipe.write(data)
            while data := await pipe.read():
                output = (output + data)[-4096:]
        finally:
            errors = await pipe.close()
        if not output:
            raise ConnectionResetError(errors or "it ended without a word")
        return output.decode(errors="replace").removesuffix("\n")

    async def cause_of_death(self, name: str) -> str | None:
        pod = self._watch.pods[name]
        had_trouble = pod.attaching or time.monotonic() - pod.stream_failed_at < AFTERMATH
        await _settled(pod, lambda: False, REPORT_SECONDS)
        if not pod.end:  # the watch may be cut off
            try:
                pod.update(await self._api.call("GET", f"{self._api.pods}/{name}"))
            except Refusal as refusal:
                if refusal.status != 404:
                    raise
                pod.conclude(DELETED)
        if pod.end and pod.end.inside:
            return pod.end.cause
        if pod.end or had_trouble:
            raise SandboxError(pod.end.cause if pod.end else "the API server or the pod's node was out of reach")
        return None

    async def destroy(self, name: str) -> None:
        """The pod keeps its place until the kubelet has stopped it, or its node would refuse the next."""
        self._services.pop(name, None)
        if pod := self._watch.pods.pop(name, None):
            pod.conclude(DELETED)
        await self.request("delete a pod", partial(self._api.delete, f"{self._api.pods}/{name}"), CALL_SECONDS)

    async def list(self, label: str) -> Sequence[str]:
        """Those that are being deleted are the cluster's to finish."""
        selector = f"{RUN_LABEL}={self.run_of(label)}" if re.match(r"\w+-\w+-", label) else RUN_LABEL
        ask = partial(self._api.call, "GET", self._api.pods, accept=_ONLY_METADATA, labelSelector=selector)
        found = [pod["metadata"] for pod in (await self.request("list pods", ask, CALL_SECONDS))["items"] or ()]
        return [pod["name"] for pod in found if pod["name"].startswith(label) and "deletionTimestamp" not in pod]

    def classify(self, error: Exception) -> Trouble:
        """What might pass has been waited for already."""
        if not isinstance(error, Refusal):
            return "final"
        if "exceeded quota" in str(error):
            return "limit"
        return "account" if error.status == 401 or _NO_NAMESPACE.match(str(error)) else "final"

    def explain(self, error: Exception) -> str:
        words = super().explain(error)
        if isinstance(error, Refusal) and error.status == 401:
            return f"the cluster rejects {self._api.credentials} ({words}). Log in again, or set runtime.context."
        if _NO_NAMESPACE.match(words):
            return f"{words}. Create it, or set runtime.namespace."
        if "violates PodSecurity" in words:
            return (
                f"{words}. A sandbox with no network needs a namespace at the level privileged, where an init "
                'container may cut the network. One with network = "open" needs the level baseline.'
            )
        return words


async def _settled(pod: Pod, condition: Callable[[], object], seconds: float) -> None:
    """Wait until the condition holds or the pod has ended, but no longer than `seconds`."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not (pod.end or condition()):
                await pod.changed()
