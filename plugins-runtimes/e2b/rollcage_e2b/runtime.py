"""A box is an E2B sandbox. The SDK is imported late, as every runtime's module is loaded to choose the default."""

from __future__ import annotations

import itertools
import json
import logging
import math
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

import rollcage as rc
from rollcage.contracts import Box, CloudRuntime, Network, Pipe, Trouble, in_thread
from rollcage_e2b import process, recipe
from rollcage_images import Dockerfile, ImageReader

if TYPE_CHECKING:
    import e2b

log = logging.getLogger("rollcage.e2b")


class E2B(CloudRuntime):
    """A runtime whose boxes are E2B sandboxes. An image or a Dockerfile becomes a template, from which they start."""

    class Config(CloudRuntime.Config):
        creates_per_second: float = Field(default=1, gt=0)
        """The Hobby plan allows 1, and Pro 5."""
        template: str = "base"
        """Used where the spec has no image and no Dockerfile."""

    config: Config
    title, credentials = "E2B", ("E2B_API_KEY",)
    capabilities = frozenset(
        {"isolation", "remote", "images", "builds", "compose", "limits", "disk", "users", "mounts", "reuse_setup"}
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._boxes: dict[str, e2b.AsyncSandbox] = {}
        self._reader = ImageReader(must_wait=True)  # E2B keeps none of an image's settings, so there is no other source
        self._warned: set[str] = set()

    @property
    def _api(self) -> e2b.ApiParams:
        return {"api_key": self.secrets()[0], "retries": 0}  # the SDK's own retries can make a box twice

    async def prepare(self, spec: rc.SandboxSpec) -> None:
        unread = (await self._reader.settings(spec)).unread
        if unread and unread not in self._warned:  # this is called for each sandbox
            self._warned.add(unread)
            log.warning("Set runtime.workdir, user and env if the image has its own, because %s", unread)
        await self._template(spec)

    async def apply_image(self, name: str, spec: rc.SandboxSpec, box: Box) -> Box:
        return (await self._reader.settings(spec)).box()

    async def create(self, name: str, spec: rc.SandboxSpec, mounts: Mapping[str, Path]) -> Box:
        return await self.restore(name, spec, await self._template(spec))  # a snapshot is a kind of template

    async def restore(self, name: str, spec: rc.SandboxSpec, snapshot: str) -> Box:
        import e2b

        tries = itertools.count()

        async def make() -> e2b.AsyncSandbox:
            if next(tries):  # there is no idempotency key, and the last try may have lost only its reply
                await self.destroy(name)
            return await e2b.AsyncSandbox.create(
                snapshot,
                timeout=math.ceil(self.config.lease_seconds),
                metadata={**spec.episode_labels(), "rollcage-run": self.run_of(name), "rollcage-name": name},
                network=_rules(spec.network or "none") | {"allow_public_traffic": False},
                **self._api,
            )

        self._boxes[name] = await self.request("make a sandbox", make, limited=True)
        return Box()

    async def snapshot(self, name: str, label: str, seconds: int) -> str:
        """E2B's never expire, so each replaces the last with its label."""
        take = partial(self._boxes[name].create_snapshot, label, request_timeout=600)
        return (await self.request("take a snapshot", take, 600)).snapshot_id

    async def delete_setup(self, snapshot: str) -> None:
        import e2b

        await self.request("delete a snapshot", partial(e2b.AsyncSandbox.delete_snapshot, snapshot, **self._api))

    async def spawn(self, name: str, argv: Sequence[str]) -> Pipe:
        start = partial(process.start, self._boxes[name], f"exec {shlex.join(argv)}")
        return await self.request("start a process", start)

    async def renew(self, name: str) -> None:
        await self.request(
            "renew a lease", partial(self._boxes[name].set_timeout, math.ceil(self.config.lease_seconds))
        )

    async def upload(self, name: str, source: Path, path: str) -> None:
        async def send() -> None:
            with source.open("rb") as file:
                await self._boxes[name].files.write(path, file, user="root", request_timeout=600)

        await self.request("upload a file", send, 600)

    async def restrict(self, name: str, network: Network) -> None:
        await self.request("change the network policy", lambda: self._boxes[name].update_network(_rules(network)))

    async def destroy(self, name: str) -> None:
        import e2b

        if known := self._boxes.pop(name, None):
            await self.request("end a sandbox", known.kill)
        for box in await self._tagged({"rollcage-name": name}):  # a try that timed out may have made a twin
            await self.request("end a sandbox", partial(e2b.AsyncSandbox.kill, box.sandbox_id, **self._api))

    async def list(self, label: str) -> Sequence[str]:
        names = {box.metadata["rollcage-name"] for box in await self._tagged({"rollcage-run": self.run_of(label)})}
        return sorted(name for name in names if name.startswith(label))

    def classify(self, error: Exception) -> Trouble:
        import httpx
        from e2b import exceptions as kinds

        if isinstance(error, kinds.AuthenticationException):
            return "account"
        if isinstance(error, kinds.SandboxNotRunningException):  # which is a TimeoutException too
            return "final"
        if status := getattr(error, "status_code", None):
            return "limit" if status == 429 else self.by_status(status)
        # A proxy's error page escapes as a JSONDecodeError, and a broken stream as connectrpc's ConnectError.
        passing = kinds.TimeoutException | httpx.TransportError | json.JSONDecodeError
        return "passing" if isinstance(error, passing) or type(error).__name__ == "ConnectError" else "final"

    async def _template(self, spec: rc.SandboxSpec) -> str:
        """Processors, memory and disk belong to the template, so each combination is one of its own."""
        import e2b

        base = self.config.template
        cpus = spec.cpus and (1 if spec.cpus <= 1 else _even(spec.cpus))  # E2B takes no other number
        if not (spec.image or spec.dockerfile or cpus or spec.memory_mb or spec.disk_mb):
            return base
        sizes = {"cpu_count": cpus, "memory_mb": _even(spec.memory_mb or 0), "min_free_disk_mb": spec.disk_mb}
        chosen: dict[str, Any] = {key: size for key, size in sizes.items() if size}

        async def find(name: str) -> str | None:
            return name if await e2b.AsyncTemplate.exists(name, **self._api) else None

        async def build(name: str) -> None:
            if spec.dockerfile:
                dockerfile = await in_thread(Dockerfile, spec.dockerfile)
                text = recipe.rewritten(dockerfile, await self._reader.of_image(dockerfile.base))
                steps = e2b.AsyncTemplate(spec.dockerfile.parent).from_dockerfile(text)
            elif spec.image:
                steps = e2b.AsyncTemplate().from_image(spec.image)
            else:
                steps = e2b.AsyncTemplate().from_template(base)
            await e2b.AsyncTemplate.build(steps, name, api_key=self.secrets()[0], **chosen)

        # A Dockerfile's steps depend on its base image's settings, so a template is built again when those change.
        settings = [(await self._reader.settings(spec)).box()] if spec.dockerfile else []
        return await self.build_once(spec, find, build, base, chosen, *settings)

    async def _tagged(self, tags: dict[str, str]) -> Sequence[e2b.SandboxInfo]:
        import e2b

        pages, found = e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=tags), **self._api), []
        while pages.has_next:
            found += await self.request("list sandboxes", pages.next_items)
        return found


def _even(number: float) -> int:
    return 2 * math.ceil(number / 2)


def _rules(network: Network) -> Any:
    if network == "open":
        return {}
    return {"deny_out": ["0.0.0.0/0"]} | ({} if network == "none" else {"allow_out": network})
