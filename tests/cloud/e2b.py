"""E2B's REST API, and envd, the agent in its boxes, which speaks Connect with JSON."""

import base64
import io
import json
import tarfile
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from .images import BuildFailed, Image, building, expand
from .service import KEY, REFUSAL, HttpService, connect_stream, hang_up

_ENVD = ("process.Process", "files", "health")
_NOW = "2030-01-01T00:00:00Z"


def _error(status, message):
    return web.json_response({"code": status, "message": message}, status=status)


def _policy(network):
    return (network.get("allowOut") or "none") if network.get("denyOut") == ["0.0.0.0/0"] else "open"


async def _build(service, recipe):
    """As packages/orchestrator/pkg/template/build in e2b-dev/infra does. Of a base image's settings it takes only ENV,
    and that reaches only the build.
    """
    base = service.image(recipe.get("fromImage") or recipe["fromTemplate"])
    async with building(service, Image(env=base.env, disk=base.disk)) as build:
        for step in recipe["steps"]:
            kind, words = step["type"], step["args"]
            if kind == "ENV":  # a shell that has none of the earlier ones expands each value
                values = (expand(value, {"PATH": "/usr/bin:/bin", "HOME": "/root"}) for value in words[1::2])
                build.set(env=build.image.env | dict(zip(words[::2], values, strict=True)))
            elif kind == "WORKDIR":
                await build.enter(words[0])
            elif kind == "USER" and not words[0].isidentifier():
                raise BuildFailed(f"invalid username: '{words[0]}'")
            elif kind == "USER":
                build.set(user=words[0])
            elif kind == "RUN":
                await build.run(["/bin/bash", "-l", "-c", words[0]], user=[build.image.user, *words[1:]][-1])
        if recipe.get("startCmd"):
            await build.run(["/bin/bash", "-l", "-c", recipe["startCmd"]])
    return Image(build.image.workdir, build.image.user, {}, build.image.disk)


class StandIn(HttpService):
    def environment(self):
        return {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": KEY}

    def routes(self):
        return [
            web.post("/v2/sandboxes", self.create),
            web.get("/v2/sandboxes", self.list),
            web.delete("/sandboxes/{id}", self.kill),
            web.post("/sandboxes/{id}/timeout", self.set_timeout),
            web.put("/sandboxes/{id}/network", self.set_network),
            web.post("/sandboxes/{id}/snapshots", self.snapshot),
            web.delete("/templates/{name:.+}", self.delete_snapshot),
            web.post("/process.Process/Start", self.start),
            web.post("/process.Process/SendInput", self.send_input),
            web.post("/files", self.write),
            web.get("/health", self.health),
            web.get("/templates/aliases/{name}", self.alias),
            web.post("/v3/templates", self.begin_build),
            web.get("/templates/{build}/files/{hash}", self.upload_link),
            web.put("/storage/{build}", self.store),
            web.post("/v2/templates/{build}/builds/{number}", self.start_build),
            web.get("/templates/{build}/builds/{number}/status", self.build_state),
        ]

    def refusal(self, request):
        area = request.path.split("/")[1]
        if area == "storage":
            return None
        if area in _ENVD:
            if self.box(request).ended:
                return _error(502, "The sandbox was not found")
            if area != "health" and request.headers.get("X-Access-Token") != f"for-{self.box(request).id}":
                return _error(401, "Invalid access token")
            return None
        if request.headers.get("X-API-KEY") != KEY:
            return _error(401, "Invalid API key")
        if self.strikes("throttled"):
            return _error(429, "Too many requests")
        return _error(404, "Not found") if "id" in request.match_info and self.box(request).ended else None

    def box(self, request):
        return self.boxes[request.match_info.get("id") or request.headers["E2b-Sandbox-Id"]]

    def described(self, box):
        return {"templateID": box.asked["templateID"], "sandboxID": box.id, "clientID": "c", "envdVersion": "0.6.10"}

    async def create(self, request):
        asked = await request.json()
        if self.broke:
            return _error(403, REFUSAL)
        if self.is_full():
            return _error(429, f"you have reached the maximum number of concurrent E2B sandboxes ({self.most_boxes}).")
        built = [build["name"] for build in self.builds if build["status"] == "ready"]
        if asked["templateID"] not in ["base", *built, *self.snapshots]:
            return _error(404, f"template '{asked['templateID']}' not found")
        name, policy = asked["metadata"].get("rollcage-name"), _policy(asked.get("network", {}))
        box = self.make(f"box{len(self.boxes):05}", name, asked, policy, asked.get("timeout", 300), asked["templateID"])
        if self.strikes("reply lost"):
            if self.faults["reply lost"] % 2:
                hang_up(request)
            return web.Response(status=500, text="<html>upstream error</html>")
        return web.json_response(self.described(box) | {"envdAccessToken": f"for-{box.id}"}, status=201)

    async def list(self, request):
        wanted = {unquote(key): unquote(value) for key, value in parse_qsl(request.query.get("metadata", ""))}
        boxes = [box for box in self.alive() if wanted.items() <= box.asked["metadata"].items()]
        boxes, token = self.page(boxes, request.query.get("nextToken"))
        more = {"startedAt": _NOW, "endAt": _NOW, "cpuCount": 2, "memoryMB": 512, "diskSizeMB": 512, "state": "running"}
        more |= {"pausedRetentionSeconds": 0, "expiresAt": _NOW}  # which later SDKs require
        listed = [self.described(box) | more | {"metadata": box.asked["metadata"]} for box in boxes]
        return web.json_response(listed, headers={"X-Next-Token": token} if token else {})

    async def kill(self, request):
        await self.box(request).end("deleted")
        return web.Response(status=204)

    async def set_timeout(self, request):
        self.box(request).lease = (await request.json())["timeout"]
        self.box(request).renew()
        return web.Response(status=204)

    async def set_network(self, request):
        await self.box(request).restrict(_policy(await request.json()))
        return web.Response(status=204)

    async def snapshot(self, request):
        if self.failing_snapshots:
            return _error(403, "Snapshots are not enabled")
        name = await self.keep(self.box(request), f"team/{(await request.json())['name']}:default", None)
        return web.json_response({"snapshotID": name, "names": [name]}, status=201)

    async def delete_snapshot(self, request):
        found = self.snapshots.pop(request.match_info["name"], None)
        return web.Response(status=204) if found else _error(404, "Template not found")

    async def health(self, request):
        return web.Response(status=204)

    async def start(self, request):
        asked, box = json.loads((await request.read())[5:])["process"], self.box(request)
        assert "Connect-Timeout-Ms" not in request.headers, "envd would kill the command after that long"
        user = base64.b64decode(request.headers.get("Authorization", "Basic dXNlcjo=").split()[1]).decode()[:-1]
        number = len(box.processes) + 1
        process = await box.start(number, [asked["cmd"], *asked["args"]], user, asked.get("cwd"))
        return await connect_stream(request, self.events(number, process))

    async def events(self, number, process):
        """There is no replay: what a dropped stream did not carry is lost."""

        def event(**fields):
            return json.dumps({"event": fields}).encode()

        yield event(start={"pid": number})
        async for descriptor, chunk in process.follow():
            if self.strikes("stream dropped"):
                yield None
            if self.strikes("output lost"):
                return
            yield event(data={"stdout" if descriptor == 1 else "stderr": base64.b64encode(chunk).decode()})
        yield event(end={"exitCode": process.exit_code, "exited": True, "status": "exited"})

    async def send_input(self, request):
        asked = await request.json()
        process = await self.box(request).processes[asked["process"]["pid"]]
        if process.exit_code is not None:
            return web.json_response({"code": "not_found", "message": "no such process"}, status=404)
        await process.write(base64.b64decode(asked["input"]["stdin"]))
        return web.json_response({})

    async def write(self, request):
        path, user = request.query["path"], request.query.get("username", "user")
        if not await self.box(request).write(path, await request.read(), user):
            return _error(500, "permission denied")
        return web.json_response([{"name": path.rpartition("/")[2], "type": "file", "path": path}])

    async def alias(self, request):
        """A name exists from the moment that its build is asked for, whatever becomes of that."""
        if request.match_info["name"] not in [build["name"] for build in self.builds]:
            return _error(404, "Not found")
        return web.json_response({"templateID": "0", "public": False})

    async def begin_build(self, request):
        asked, number = await request.json(), str(len(self.builds))
        if asked.get("cpuCount", 2) % 2 and asked["cpuCount"] != 1:
            return _error(400, "CPU count must be 1 or an even number")
        if asked.get("memoryMB", 2) % 2:
            return _error(400, "Memory must be divisible by 2")
        if (
            self.most_builds is not None
            and [build["status"] for build in self.builds].count("building") >= self.most_builds
        ):
            self.refused["builds"] += 1
            return _error(
                429, f"you have reached the maximum number of concurrent template builds ({self.most_builds})."
            )
        self.builds.append(asked | {"files": [], "status": "building", "reason": "the step failed"})
        names = {"names": [asked["name"]], "aliases": [asked["name"]], "tags": []}
        return web.json_response({"templateID": number, "buildID": number, "public": False, **names}, status=202)

    async def upload_link(self, request):
        link = {"present": False, "url": f"{self.url}/storage/{request.match_info['build']}"}
        return web.json_response(link, status=201)

    async def store(self, request):
        with tarfile.open(fileobj=io.BytesIO(await request.read())) as context:
            self.builds[int(request.match_info["build"])]["files"] += context.getnames()
        return web.Response()

    async def start_build(self, request):
        build = self.builds[int(request.match_info["build"])]
        build["recipe"] = await request.text()
        try:
            self.built[build["name"]] = await _build(self, await request.json())
            build["status"] = "error" if self.failing_builds else "ready"
        except BuildFailed as error:
            build |= {"status": "error", "reason": str(error)}
        return web.Response(status=202)

    async def build_state(self, request):
        number = request.match_info["build"]
        build = self.builds[int(number)]
        state = {"status": build["status"], "reason": {"message": build["reason"]}}
        return web.json_response({"templateID": number, "buildID": number, "logs": [], "logEntries": [], **state})
