"""Modal's control plane and its command router: gRPC on one port, with the messages that ship in the SDK."""

# ruff: noqa: N802

import asyncio
import base64
import json
import socket
from functools import partial

from google.protobuf.message_factory import GetMessageClass
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from .images import BuildFailed, build_dockerfile
from .service import KEY, REFUSAL, Service

_ID = "ak-0123456789"
_FILE_TOOL = "/__modal/.bin/modal-sandbox-fs-tools"
_FAILURE = {"status": api.GenericResult.GENERIC_STATUS_FAILURE, "exception": "the step failed"}


def _jwt(subject):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject, "exp": 4_102_444_800}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.unsigned"


def _policy(policy):
    *named, rest = policy.routes
    if not rest.any.redirect.HasField("block"):
        return "open"
    return [domain for route in named for domain in route.tls.domains] or "none"


class StandIn(Service):
    """A method that is named for an RPC returns the fields of its reply, or yields those of each."""

    def __init__(self, folder):
        super().__init__(folder)
        self.layers, self.mounts = {}, {}

    def environment(self):
        return {"MODAL_SERVER_URL": self.url, "MODAL_TOKEN_ID": _ID, "MODAL_TOKEN_SECRET": KEY}

    async def listen(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = Server([self])
        await self._server.start(sock=listener)
        return listener.getsockname()[1]

    async def stop(self):
        self._server.close()
        await self._server.wait_closed()
        for handler in list(self._server._handlers):
            handler.close()

    def __mapping__(self):
        services = [*api.DESCRIPTOR.services_by_name.values(), *router.DESCRIPTOR.services_by_name.values()]
        return {
            f"/{service.full_name}/{method.name}": Handler(
                partial(self.answer, method),
                Cardinality((method.client_streaming, method.server_streaming)),
                GetMessageClass(method.input_type),
                GetMessageClass(method.output_type),
            )
            for service in services
            for method in service.methods
        }

    async def answer(self, method, stream):
        if not hasattr(self, method.name):
            raise GRPCError(Status.UNIMPLEMENTED, f"The stand-in lacks {method.name}")
        await asyncio.sleep(self.delay)
        asked, reply, headers = await stream.recv_message(), GetMessageClass(method.output_type), stream.metadata
        if method.containing_service.name == "ModalClient":
            if (headers.get("x-modal-token-id"), headers.get("x-modal-token-secret")) != (_ID, KEY):
                raise GRPCError(Status.UNAUTHENTICATED, "Token not found")
            if self.strikes("throttled"):
                raise GRPCError(Status.RESOURCE_EXHAUSTED, "Rate limit exceeded")
        elif headers.get("authorization") != f"Bearer {_jwt(getattr(asked, 'start', asked).task_id)}":
            raise GRPCError(Status.UNAUTHENTICATED, "Invalid token")
        work = getattr(self, method.name)(asked, stream)
        if method.server_streaming:
            async for fields in work:
                await stream.send_message(reply(**fields))
        else:
            await stream.send_message(reply(**(await work or {})))

    def box(self, identifier):
        if self.boxes[identifier].ended:
            raise GRPCError(Status.NOT_FOUND, "Sandbox has already finished")
        return self.boxes[identifier]

    async def AppGetOrCreate(self, asked, _):
        return {"app_id": f"ap-{asked.app_name}"}

    async def EnvironmentGetOrCreate(self, asked, _):
        return {
            "environment_id": "en-1",
            "metadata": {"name": "main", "settings": {"image_builder_version": "2025.06"}},
        }

    async def AuthTokenGet(self, asked, _):
        return {"token": _jwt("me")}

    async def MountBatchedCheckExistence(self, asked, _):
        return {"missing_sha256_hex_hashes": asked.sha256_hex_hashes}

    async def MountPutFile(self, asked, _):
        return {"exists": asked.HasField("data")}

    async def MountGetOrCreate(self, asked, _):
        identifier = f"mo-{abs(hash(frozenset((file.filename, file.sha256_hex) for file in asked.files)))}"
        self.mounts[identifier] = [file.filename.lstrip("/") for file in asked.files]
        return {"mount_id": identifier, "handle_metadata": {"content_checksum_sha256_hex": identifier}}

    async def ImageGetOrCreate(self, asked, _):
        """Each layer is an image, and one that is known is not built again."""
        if self.failing_builds:
            return {"image_id": "im-failed"}
        image, key = asked.image, asked.image.SerializeToString(deterministic=True)
        if key not in self.layers:
            self.layers[key] = asyncio.create_task(self.build(image, f"im-{len(self.layers)}"))
        try:
            return {"image_id": await self.layers[key], "result": {"status": api.GenericResult.GENERIC_STATUS_SUCCESS}}
        except BuildFailed as error:
            return {"image_id": "im-failed", "result": _FAILURE | {"exception": str(error)}}

    async def build(self, image, name):
        """Modal's builder says that it skips USER. The SDK's own later layers change nothing that matters here."""
        if image.base_images:
            self.built[name] = self.built[image.base_images[0].image_id]
            return name
        recipe, files = "\n".join(image.dockerfile_commands), self.mounts.get(image.context_mount_id, [])
        self.builds.append({"name": name, "recipe": recipe, "files": files})
        self.built[name] = await build_dockerfile(self, recipe, skipped=["USER"])
        return name

    async def ImageFromId(self, asked, _):
        if asked.image_id not in self.snapshots:
            raise GRPCError(Status.NOT_FOUND, "Image not found")
        return {"image_id": asked.image_id}

    async def ImageDelete(self, asked, _):
        if not self.snapshots.pop(asked.image_id, None):
            raise GRPCError(Status.NOT_FOUND, "Image not found")
        return {}

    async def TaskSnapshotFilesystem(self, asked, _):
        if self.failing_snapshots:
            raise GRPCError(Status.PERMISSION_DENIED, "Snapshots are not enabled")
        return {"image_id": await self.keep(self.box(asked.task_id), f"im-{asked.snapshot_id}", asked.ttl_seconds)}

    async def ImageJoinStreaming(self, asked, _):
        yield {"result": _FAILURE}

    def create(self, asked, stream, identifier):
        wanted, key = asked.definition, stream.metadata["x-idempotency-key"]
        if self.broke:
            raise GRPCError(Status.RESOURCE_EXHAUSTED, REFUSAL)
        if box := next((box for box in self.alive() if box.name == wanted.name), None):
            if box.key != key:
                raise GRPCError(Status.ALREADY_EXISTS, "A Sandbox with this name already exists")
        elif self.is_full():
            raise GRPCError(Status.RESOURCE_EXHAUSTED, "Too many Sandboxes")
        else:
            policy, lease = _policy(wanted.outbound_policy), wanted.idle_timeout_secs
            box = self.make(identifier, wanted.name, wanted, policy, lease, wanted.image_id, wanted.runtime == "vm")
            box.key, box.running_is_activity, box.app, box.tags = key, True, asked.app_id, list(asked.tags)
            box.lost_replies = self.strikes("reply lost")
        if box.lost_replies:  # to each of the SDK's own tries
            raise GRPCError(Status.UNAVAILABLE, "upstream connect error")
        return {"sandbox_id": box.id, "metadata": {"app_id": box.app}}

    async def SandboxCreateV2(self, asked, stream):
        made = self.create(asked, stream, f"sb-{len(self.boxes):05}")
        return made | {"task_id": made["sandbox_id"]}

    async def SandboxCreate(self, asked, stream):
        """The older backend, which has the GPUs. The SDK knows its boxes by the length of their ids."""
        return self.create(asked, stream, f"sb-{len(self.boxes):022}")

    async def SandboxGetTaskId(self, asked, _):
        return {"task_id": asked.sandbox_id}

    async def SandboxGetCommandRouterAccess(self, asked, _):
        return {"url": self.url, "jwt": _jwt(self.box(getattr(asked, "sandbox_id", "") or asked.task_id).id)}

    async def SandboxGetByName(self, asked, _):
        [box] = [box for box in self.alive() if box.name == asked.name]
        return {"sandbox": {"sandbox": {"id": box.id}}}

    async def SandboxListPage(self, asked, _):
        boxes = [box for box in self.alive() if box.app == asked.app_id and all(tag in box.tags for tag in asked.tags)]
        boxes, token = self.page(boxes, asked.page_token)
        return {"sandboxes": [{"sandbox": {"id": box.id}} for box in boxes], "next_page_token": token}

    async def SandboxTagsGet(self, asked, _):
        return {"tags": self.boxes[asked.sandbox_id].tags}

    async def SandboxSetOutboundPolicy(self, asked, _):
        if self.box(asked.sandbox_id).asked.block_network:
            raise GRPCError(Status.FAILED_PRECONDITION, "The Sandbox was created with block_network")
        await self.box(asked.sandbox_id).restrict(_policy(asked.outbound_policy))

    async def SandboxTerminate(self, asked, _):
        await self.boxes[asked.sandbox_id].end("deleted")

    SandboxGetTaskIdV2, TaskGetCommandRouterAccess = SandboxGetTaskId, SandboxGetCommandRouterAccess
    SandboxTagsGetV2, SandboxTerminateV2 = SandboxTagsGet, SandboxTerminate
    SandboxSetOutboundPolicyV2 = SandboxSetOutboundPolicy

    async def TaskExecStart(self, asked, _):
        box, argv = self.box(asked.task_id), list(asked.command_args)
        if argv[0] == _FILE_TOOL:
            argv = box.writer(json.loads(argv[1])["WriteFile"]["path"])
        await box.start(asked.exec_id, argv, cwd=asked.workdir)

    async def TaskExecStdioRead(self, asked, _):
        process, offset = await self.box(asked.task_id).processes[asked.exec_id], 0
        wanted = 1 if asked.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT else 2
        async for descriptor, chunk in process.follow():
            if descriptor == wanted and (offset := offset + len(chunk)) > asked.offset:
                if self.strikes("stream dropped"):
                    raise GRPCError(Status.UNAVAILABLE, "stream reset")
                if self.strikes("output lost"):
                    raise GRPCError(Status.DATA_LOSS, "the output is no longer kept")
                yield {"data": chunk}

    async def TaskExecStdinWrite(self, asked, _):
        process = await self.box(asked.task_id).processes[asked.exec_id]
        if process.exit_code is not None or asked.offset > process.written:
            raise GRPCError(Status.FAILED_PRECONDITION, "stdin is closed")
        await process.write(asked.data[process.written - asked.offset :])
        if asked.eof:
            process.child.stdin.close()

    async def TaskExecStdinWriteStream(self, asked, stream):
        process = await self.box(asked.start.task_id).processes[asked.start.exec_id]
        async for message in stream:
            await process.write(message.data)
        process.child.stdin.close()

    async def TaskExecWait(self, asked, _):
        process = await self.box(asked.task_id).processes[asked.exec_id]
        await asyncio.shield(process.task)
        return {"code": process.exit_code}
