"""Podman's service and its rootless mode, for real. What it shares with Docker is tested in that package."""

import asyncio
import contextlib
import hashlib
import json
import sys
import uuid
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import rollcage as rc
from rollcage.errors import SandboxError, UsageError
from rollcage_podman.runtime import Podman

pytestmark = pytest.mark.confined

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@contextlib.asynccontextmanager
async def started(table):
    runtime = Podman(Podman.Config(**{key: value for key, value in table.items() if key != "type"}))
    try:
        await runtime.start()
        yield runtime
    finally:
        await runtime.close()


def processes(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if word.encode() in path.read_bytes():
                found.append(path)
    return found


def folder_of(host):
    return Path(host.removeprefix("unix://")).parent


@pytest.mark.parametrize("table", ["podman", "podman-rootless"])
async def test_nothing_of_the_service_or_a_box_is_left(runtime_table, table):
    name = f"test-{uuid.uuid4().hex}"
    async with started(runtime_table(table)) as runtime:
        folder = folder_of(runtime.host())
        assert folder.stat().st_mode & 0o777 == 0o700
        await runtime.create(name, runtime.config, {})
        pipe = await runtime.spawn(name, ["cat"])
        assert processes(str(folder))
        assert processes(name)  # its conmon
        await pipe.close()
        await runtime.destroy(name)
    assert not folder.exists()
    async with asyncio.timeout(15):
        while processes(str(folder)) or processes(name):
            await asyncio.sleep(0.1)


@pytest.mark.parametrize("table", ["podman", "podman-rootless"])
async def test_the_service_ends_with_a_killed_run(runtime_table, table):
    script = """
import asyncio, sys
from rollcage_podman.runtime import Podman

async def main():
    runtime = Podman(Podman.Config(program=sys.argv[1]))
    await runtime.start()
    print(runtime.host(), flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""
    program = runtime_table(table).get("program", "podman")
    run = await asyncio.create_subprocess_exec(sys.executable, "-c", script, program, stdout=asyncio.subprocess.PIPE)
    try:
        folder = folder_of((await run.stdout.readline()).decode().strip())
        assert (folder / "api.sock").is_socket()
        assert processes(str(folder))
    finally:
        run.kill()
        await run.communicate()
    async with asyncio.timeout(15):
        while folder.exists() or processes(str(folder)):
            await asyncio.sleep(0.1)


async def test_a_running_service_is_used_and_left_alone(runtime_table, monkeypatch):
    async with started(runtime_table("podman")) as owner:
        async with started({"host": owner.host(), "program": "absent"}) as guest:
            guest.check()
            assert await guest.list("absent") == []
        monkeypatch.setenv("CONTAINER_HOST", owner.host())
        async with started({"program": "absent"}) as guest:
            assert await guest.list("absent") == []
        assert await owner.list("absent") == []


async def test_a_missing_image_is_pulled_once(runtime_table, tmp_path, monkeypatch):
    """The registry is a stand-in, at the wire. Docker's daemon could not reach one: it has a network of its own."""
    table, blobs, fetched = runtime_table("podman"), {}, []

    def blob(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        blobs[digest] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}

    layer = blob("layer.v1.tar", bytes(1024))  # an empty archive
    config = {
        "architecture": "arm64",
        "os": "linux",
        "config": {"Labels": {"test": uuid.uuid4().hex}},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", json.dumps(config).encode()), "layers": [layer]}

    async def serve(request):
        fetched.append(request.path)
        if "/manifests/" in request.path:
            return web.Response(body=json.dumps(manifest).encode(), content_type=OCI_MANIFEST)
        return web.Response(body=blobs.get(request.path.rpartition("/")[2], b"{}"))

    async with RawTestServer(serve) as registry:
        address = f"127.0.0.1:{registry.port}"
        (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true')
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
        spec = rc.SandboxSpec(image=f"{address}/{uuid.uuid4().hex}:1")
        for is_missing in (True, False):
            fetched.clear()
            async with started(table) as runtime:
                await runtime.prepare(spec)
                assert await runtime.architecture(spec) == "aarch64"
            assert bool(fetched) == is_missing


@pytest.mark.parametrize("limit", [{"memory_mb": 100}, {"cpus": 1}, {"processes": 50}])
async def test_a_limit_that_rootless_podman_would_ignore_is_refused(runtime_table, limit):
    table, name = runtime_table("podman-rootless"), f"test-{uuid.uuid4().hex}"
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        pytest.skip("under cgroup v2, rootless Podman may enforce limits")
    async with started(table) as runtime:
        with pytest.raises(SandboxError, match=f"would ignore {next(iter(limit))} .*cgroup v2"):
            await runtime.create(name, rc.SandboxSpec(image=table["image"], **limit), {})
        assert await runtime.list(name) == []


async def test_a_service_that_cannot_start_says_why(runtime_table, tmp_path, monkeypatch):
    table = runtime_table("podman")
    (tmp_path / "broken.conf").write_text("[")
    monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "broken.conf"))
    with pytest.raises(SandboxError, match=r"(?s)did not start: .*broken\.conf"):
        async with started(table):
            pass


def test_a_missing_program_is_named():
    with pytest.raises(UsageError, match="no program `absent`: install Podman"):
        Podman(Podman.Config(program="absent")).check()
