"""A box is a Modal sandbox. The SDK is imported late, as every runtime's module is loaded to choose the default."""

from __future__ import annotations

import contextlib
import logging
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

import rollcage as rc
from rollcage.contracts import Box, CloudRuntime, Network, Pipe, RemotePipe, Trouble, in_thread
from rollcage.errors import UsageError
from rollcage_images import Dockerfile, ImageReader

if TYPE_CHECKING:
    import modal

log = logging.getLogger("rollcage.modal")

DEFAULT_IMAGE = "python:3.12-slim"


class Modal(CloudRuntime):
    """A runtime whose boxes are Modal sandboxes.

    Modal applies an image's `WORKDIR` and `ENV` itself, and ignores its `USER`.
    """

    class Config(CloudRuntime.Config):
        lifetime_seconds: int = Field(default=86_400, ge=60, le=86_400)
        """When a box ends, whatever it is doing."""
        gpu_type: str | None = None
        region: str | None = None
        app: str = "rollcage"
        """The Modal app that the boxes belong to. It is made if need be."""

    config: Config
    title, credentials = "Modal", ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET")
    capabilities = frozenset(
        {"isolation", "remote", "images", "builds", "compose", "limits", "gpus", "users", "mounts", "reuse_setup"}
    )
    _client: modal.Client
    _app: modal.App

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._images: dict[tuple[str | None, Path | None], modal.Image] = {}
        self._boxes: dict[str, modal.Sandbox] = {}
        self._reader = ImageReader()

    def admit(self, spec: rc.SandboxSpec) -> None:
        super().admit(spec)
        if spec.gpus and not self.config.gpu_type:
            raise UsageError("gpus on Modal need runtime.gpu_type, such as T4.")

    async def start(self) -> None:
        import modal

        if not hasattr(self, "_client"):
            self._client = await self.request("connect", partial(modal.Client.from_credentials.aio, *self.secrets()))
        look_up = partial(modal.App.lookup.aio, self.config.app, client=self._client, create_if_missing=True)
        self._app = await self.request("open the app", look_up)

    async def close(self) -> None:
        if hasattr(self, "_client"):
            await self._client.close.aio()

    async def prepare(self, spec: rc.SandboxSpec) -> None:
        import modal

        async def build() -> modal.Image:
            if spec.dockerfile:
                image = modal.Image.from_dockerfile(spec.dockerfile, context_dir=spec.dockerfile.parent)
            else:
                image = modal.Image.from_registry(spec.image or DEFAULT_IMAGE)
            return await image.entrypoint([]).build.aio(self._app)  # Modal keeps it, and builds only what changed

        if (spec.image, spec.dockerfile) not in self._images:
            await self._warn_of_users(spec)
            begin = partial(self.request, "build an image", build, 3600, limited=True)
            self._images[spec.image, spec.dockerfile] = await self.within_limits(begin)

    async def _warn_of_users(self, spec: rc.SandboxSpec) -> None:
        if unread := (await self._reader.settings(spec)).unread:
            log.warning("Set runtime.user if the image has a USER, because %s", unread)
        if spec.dockerfile:
            dockerfile = await in_thread(Dockerfile, spec.dockerfile)
            steps = dockerfile.steps(await self._reader.of_image(dockerfile.base))
            if any(step.instruction.name == "RUN" and not step.settings.is_root for step in steps):
                log.warning("Modal builds as root, so root owns what a RUN after USER makes in %s.", spec.dockerfile)

    async def apply_image(self, name: str, spec: rc.SandboxSpec, box: Box) -> Box:
        async def folder() -> str:
            process = await self._boxes[name].exec.aio("sh", "-c", "pwd")
            return (await process.stdout.read.aio()).removesuffix("\n")

        settings = await self._reader.settings(spec)
        if not settings.unread:
            return settings.box()
        workdir = await self.request("find the image's work folder", folder)
        return Box(workdir=workdir.rstrip("/") or Box.workdir, user=settings.user, lacks_workdir=workdir == "/")

    async def create(self, name: str, spec: rc.SandboxSpec, mounts: Mapping[str, Path]) -> Box:
        return await self._make(name, spec, self._images[spec.image, spec.dockerfile])

    async def restore(self, name: str, spec: rc.SandboxSpec, snapshot: str) -> Box:
        import modal

        return await self._make(name, spec, modal.Image.from_id(snapshot, self._client))

    async def _make(self, name: str, spec: rc.SandboxSpec, image: modal.Image) -> Box:
        import modal

        config = self.config

        async def make() -> modal.Sandbox:
            try:
                return await modal.Sandbox.create.aio(
                    *("sleep", str(config.lifetime_seconds)),
                    app=self._app,
                    client=self._client,
                    name=name,
                    tags={"rollcage-run": self.run_of(name), "rollcage-name": name},
                    image=image,
                    runtime="vm" if spec.compose else None,  # Docker needs a kernel of its own
                    cpu=(spec.cpus, spec.cpus) if spec.cpus else None,  # a request alone would be no limit
                    memory=(spec.memory_mb, spec.memory_mb) if spec.memory_mb else None,
                    gpu=f"{config.gpu_type}:{spec.gpus}" if spec.gpus else None,
                    region=config.region,
                    outbound_policy=_policy(spec.network or "none"),
                    timeout=config.lifetime_seconds,
                    idle_timeout=math.ceil(min(config.lease_seconds, config.lifetime_seconds)),
                )
            except modal.exception.AlreadyExistsError:  # an earlier try's reply was lost
                return await modal.Sandbox.from_name.aio(config.app, name, client=self._client)

        self._boxes[name] = await self.request("make a sandbox", make, 300, limited=True)
        return Box()

    async def snapshot(self, name: str, label: str, seconds: int) -> str:
        take = partial(self._boxes[name].snapshot_filesystem.aio, 600, ttl=seconds)
        return (await self.request("take a snapshot", take, 660)).object_id

    async def delete_setup(self, snapshot: str) -> None:
        import modal

        async def delete() -> None:
            with contextlib.suppress(modal.exception.NotFoundError):
                await modal.Image.objects.delete.aio(snapshot, client=self._client)

        await self.request("delete a snapshot", delete)

    async def spawn(self, name: str, argv: Sequence[str]) -> Pipe:
        # An agent may have removed the image's own folder.
        process = await self.request(
            "start a process", lambda: self._boxes[name].exec.aio(*argv, workdir="/", text=False)
        )

        async def send(data: bytes) -> None:
            process.stdin.write(data)
            await process.stdin.drain.aio()

        return RemotePipe(process.stdout, process.stderr, send, process.stdout.aclose)

    async def upload(self, name: str, source: Path, path: str) -> None:
        from modal.exception import Error

        async def copy() -> None:
            try:
                await self._boxes[name].filesystem.copy_from_local.aio(source, path)
            except Error as error:
                # The SDK's file API puts a general error in place of the service's, which says whether to try again.
                if isinstance(error.__context__, Error):
                    raise error.__context__ from None
                raise

        await self.request("upload a file", copy, 600)

    async def restrict(self, name: str, network: Network) -> None:
        replace = partial(self._boxes[name].set_outbound_policy.aio, _policy(network))
        await self.request("change the network policy", replace)

    async def destroy(self, name: str) -> None:
        import modal

        async def terminate(box: modal.Sandbox) -> None:
            with contextlib.suppress(modal.exception.NotFoundError):
                await box.terminate.aio()

        known = self._boxes.pop(name, None)
        for box in [known] if known else await self._tagged({"rollcage-name": name}):
            try:
                await self.request("end a sandbox", partial(terminate, box))
            finally:
                await box.detach.aio()  # type: ignore[no-untyped-call]

    async def list(self, label: str) -> Sequence[str]:
        boxes = await self._tagged({"rollcage-run": self.run_of(label)})
        names = [(await self.request("read a sandbox's tags", box.get_tags.aio))["rollcage-name"] for box in boxes]
        return [name for name in names if name.startswith(label)]

    def classify(self, error: Exception) -> Trouble:
        from modal import exception as kinds

        if isinstance(error, kinds.AuthError | kinds.PermissionDeniedError):
            return "account"
        if isinstance(error, kinds.ResourceExhaustedError):  # only its words tell a spent budget from a rate limit
            return "account" if re.search(r"spend|billing|payment|quota", str(error), re.IGNORECASE) else "limit"
        passing = kinds.ServiceError | kinds.InternalError | kinds.ConnectionError
        return "passing" if isinstance(error, passing) or type(error).__name__ == "StreamTerminatedError" else "final"

    async def _tagged(self, tags: dict[str, str]) -> Sequence[modal.Sandbox]:
        import modal

        async def every() -> Sequence[modal.Sandbox]:
            return [
                box async for box in modal.Sandbox.list.aio(app_id=self._app.app_id, tags=tags, client=self._client)
            ]

        return await self.request("list sandboxes", every)


def _policy(network: Network) -> modal.OutboundPolicy:
    """Even `none` is a policy, since a box that is made with `block_network` can never be given another."""
    from modal import OutboundPolicy, OutboundRoute

    named = [] if isinstance(network, str) else [OutboundRoute.tls(domains=network)]
    return OutboundPolicy(routes=[*named, OutboundRoute.any() if network == "open" else OutboundRoute.any().block()])
