"""Prime's REST API, and its gateway, which speaks Connect with the protobuf messages that ship in the SDK."""

import io
import tarfile

from aiohttp import web
from prime_sandboxes._proto.command_session import command_session_pb2 as wire

from .images import BuildFailed, build_dockerfile
from .service import KEY, REFUSAL, HttpService, connect_stream, hang_up

_NOW = "2030-01-01T00:00:00Z"


def _error(status, detail):
    return web.json_response({"detail": detail}, status=status)


def _policy(allowed):
    return "open" if allowed is None else allowed or "none"


def _checkpoint(box, state):
    more = {"depth": 0, "docker_image": box.asked["docker_image"], "created_at": _NOW, "updated_at": _NOW}
    return {"id": f"of-{box.id}", "sandbox_id": box.id, "state": state, **more}


class StandIn(HttpService):
    minute = 60
    """Seconds. Leases are in whole minutes."""
    converting = False
    """Whether boxes are waiting for their image's conversion."""

    def environment(self):
        return {"PRIME_API_BASE_URL": self.url, "PRIME_API_KEY": KEY}

    def routes(self):
        box, gateway, images = "/api/v1/sandbox", "/gateway/space/{id}", "/api/v1/images"
        session = f"{gateway}/command_session.CommandSession"
        return [
            web.post(box, self.create),
            web.get(box, self.list),
            web.post(f"{box}/status:batchGet", self.statuses),
            web.post(f"{box}/{{id}}/checkpoints", self.checkpoint),
            web.delete(f"{box}/checkpoints/{{checkpoint}}", self.delete_checkpoint),
            web.post(f"{box}/checkpoints:batchGet", self.checkpoints),
            web.post(f"{box}/{{id}}/auth", self.authorize),
            web.get(f"{box}/{{id}}", self.get),
            web.delete(f"{box}/{{id}}", self.delete),
            web.route("*", f"{box}/{{id}}/egress-policy", self.egress),
            web.post(f"{session}/Start", self.start),
            web.post(f"{session}/Connect", self.connect),
            web.post(f"{session}/SendInput", self.send_input),
            web.post(f"{gateway}/upload", self.upload),
            web.get(images, self.images),
            web.post(f"{images}/build", self.begin_build),
            web.put("/storage/{build}", self.store),
            web.post(f"{images}/build/{{build}}/start", self.build_state),
            web.get(f"{images}/build/{{build}}", self.build_state),
        ]

    def refusal(self, request):
        area, token = request.path.split("/")[1], request.headers.get("Authorization")
        identifier = request.match_info.get("id")
        if token != {"api": f"Bearer {KEY}", "gateway": f"Bearer for-{identifier}"}.get(area):
            return _error(401, "Invalid token")
        if area == "api" and self.strikes("throttled"):
            return _error(429, "Rate limit exceeded")
        if identifier and self.boxes[identifier].ended and request.method != "GET":
            gone = web.json_response({"error": "sandbox_terminated"}, status=410)
            return gone if area == "gateway" else _error(404, "Sandbox not found")
        return None

    def described(self, box):
        asked = box.asked
        return {
            "id": box.id,
            "name": box.name,
            "dockerImage": asked.get("docker_image", "the checkpoint's"),
            "labels": asked["labels"],
            "cpuCores": asked["cpu_cores"],
            "memoryGB": asked["memory_gb"],
            "diskSizeGB": asked.get("disk_size_gb", 5),
            "diskMountPath": "/",
            "gpuCount": asked["gpu_count"],
            "timeoutMinutes": asked["timeout_minutes"],
            "status": "TERMINATED" if box.ended else "PENDING" if self.converting else "RUNNING",
            "pendingImageBuildId": "conversion" if self.converting else None,
            "createdAt": _NOW,
            "updatedAt": _NOW,
            "vm": True,
        }

    async def create(self, request):
        asked = await request.json()
        if self.broke:
            return _error(402, REFUSAL)
        if (source := asked.get("checkpoint_id")) and source not in self.snapshots:
            return _error(404, "Checkpoint not found")
        box = next((box for box in self.boxes.values() if box.key == asked["idempotency_key"]), None)
        if not box and self.is_full():
            return _error(429, "Too many sandboxes")
        if not box:
            source = source or asked["docker_image"]
            lease = (idle := asked.get("idle_timeout_minutes")) and idle * self.minute
            policy = _policy(asked.get("network_allowlist"))
            box = self.make(f"box{len(self.boxes):05}", asked["name"], asked, policy, lease, source)
            # Prime does not say whether a running command is activity. This is the assumption that could leak a box.
            box.key, box.running_is_activity, box.inputs = asked["idempotency_key"], True, set()
            if self.strikes("reply lost"):
                hang_up(request)
        return web.json_response(self.described(box))

    async def list(self, request):
        boxes = self.alive() if request.query.get("is_active") == "true" else self.boxes.values()
        labels = set(request.query.getall("labels", ()))
        boxes, cursor = self.page(
            [box for box in boxes if labels <= {*box.asked["labels"]}], request.query.get("cursor")
        )
        page = {"page": 1, "perPage": 2, "hasNext": bool(cursor), "next_cursor": cursor}
        return web.json_response({"sandboxes": [self.described(box) for box in boxes], **page})

    async def get(self, request):
        return web.json_response(self.described(self.boxes[request.match_info["id"]]))

    async def statuses(self, request):
        boxes = [self.boxes[identifier] for identifier in (await request.json())["sandbox_ids"]]
        statuses = [{"sandbox_id": box.id, "status": self.described(box)["status"]} for box in boxes]
        return web.json_response({"statuses": statuses, "errors": []})

    async def checkpoint(self, request):
        """It is stored only once it has been asked after, and only if its box still lives."""
        if self.failing_snapshots:
            return _error(403, "Snapshots are not enabled")
        box = self.boxes[request.match_info["id"]]
        box.checkpoint_seconds = (await request.json())["ttl_seconds"]
        return web.json_response(_checkpoint(box, "PENDING"))

    async def delete_checkpoint(self, request):
        found = self.snapshots.pop(request.match_info["checkpoint"], None)
        return web.json_response({}) if found else _error(404, "Checkpoint not found")

    async def checkpoints(self, request):
        boxes = [self.boxes[identifier.removeprefix("of-")] for identifier in (await request.json())["checkpoint_ids"]]
        for box in boxes:
            await self.keep(box, f"of-{box.id}", box.checkpoint_seconds)
        return web.json_response({"checkpoints": [_checkpoint(box, "DURABLE") for box in boxes], "errors": []})

    async def authorize(self, request):
        identifier = request.match_info["id"]
        place = {"gateway_url": f"{self.url}/gateway", "user_ns": "space", "job_id": identifier}
        return web.json_response({**place, "token": f"for-{identifier}", "expires_at": "2100-01-01T00:00:00Z"})

    async def delete(self, request):
        await self.boxes[request.match_info["id"]].end("deleted")
        return web.json_response({"success": True})

    async def egress(self, request):
        """A new policy is in force only once it has been asked after."""
        box, applied = self.boxes[request.match_info["id"]], request.method == "GET"
        if applied:
            await box.restrict(_policy(box.pending["allowlist"]))
        else:
            box.pending = await request.json()
        status = {"policy": box.pending, "generation": 1, "applied_generation": int(applied), "applied": applied}
        return web.json_response(status)

    async def start(self, request):
        asked = wire.StartRequest.FromString((await request.read())[5:])
        argv, user = [asked.command.cmd, *asked.command.args], asked.command.user
        box = self.boxes[request.match_info["id"]]
        process = await box.start(asked.session_uuid or object(), argv, user, asked.command.cwd)
        return await connect_stream(request, self.events(process, asked.after_sequence))

    async def connect(self, request):
        asked = wire.ConnectRequest.FromString((await request.read())[5:])
        process = await self.boxes[request.match_info["id"]].processes[asked.session.session_uuid]
        return await connect_stream(request, self.events(process, asked.after_sequence))

    async def events(self, process, sequence):
        def event(**fields):
            return wire.StartResponse(event=fields).SerializeToString()

        yield event(start={"pid": process.pid, "output_replay": True})
        async for descriptor, chunk in process.follow(sequence):
            if self.strikes("stream dropped"):
                yield None
            if self.strikes("output lost"):
                yield {"code": "out_of_range", "message": "the output is no longer kept"}
            sequence += 1
            yield event(data={"stdout" if descriptor == 1 else "stderr": chunk, "sequence": sequence})
        yield event(end={"exit_code": process.exit_code, "output_sequence": sequence})

    async def send_input(self, request):
        asked, box = wire.SendInputRequest.FromString(await request.read()), self.boxes[request.match_info["id"]]
        process = await box.processes[asked.session.session_uuid]
        if process.exit_code is not None:
            return web.json_response({"code": "not_found", "message": "the process has exited"}, status=404)
        if asked.input_uuid not in box.inputs:
            box.inputs.add(asked.input_uuid)
            await process.write(asked.input.stdin)
        return web.Response(content_type="application/proto")

    async def upload(self, request):
        path, data = request.query["path"], await (await (await request.multipart()).next()).read()
        if not await self.boxes[request.match_info["id"]].write(path, data):
            return _error(400, "cannot write the file")
        return web.json_response({"success": True, "path": path, "size": len(data), "timestamp": _NOW})

    async def images(self, request):
        found = [
            {"id": "image", "artifactType": "VM_SANDBOX", "imageName": build["name"], "imageTag": "latest"}
            | {"status": build["status"], "createdAt": _NOW, "displayRef": f"prime/me/{build['name']}:latest"}
            for build in self.builds
            if request.query["search"] in build["name"]
        ]
        return web.json_response({"data": found, "offset": 0, "limit": 100})

    async def begin_build(self, request):
        asked, number = await request.json(), str(len(self.builds))
        status = "FAILED" if self.failing_builds else "COMPLETED"
        self.builds.append({"name": asked["image_name"], "dockerfile": asked["dockerfile_path"], "status": status})
        upload = {"upload_url": f"{self.url}/storage/{number}", "expires_in": 600}
        return web.json_response({"build_id": number, "fullImagePath": f"me/{asked['image_name']}:latest", **upload})

    async def store(self, request):
        build = self.builds[int(request.match_info["build"])]
        with tarfile.open(fileobj=io.BytesIO(await request.read()), mode="r:gz") as context:
            build |= {"files": context.getnames(), "recipe": context.extractfile(build["dockerfile"]).read().decode()}
        try:
            self.built[f"prime/me/{build['name']}:latest"] = await build_dockerfile(self, build["recipe"])
        except BuildFailed:
            build["status"] = "FAILED"
        return web.Response()

    async def build_state(self, request):
        status = self.builds[int(request.match_info["build"])]["status"]
        return web.json_response({"status": status, "errorMessage": "the step failed" if status == "FAILED" else None})
