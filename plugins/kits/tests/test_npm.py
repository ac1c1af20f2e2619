"""The real Node and npm, against a registry on loopback."""

import asyncio
import base64
import hashlib
import io
import json
import os
import platform
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pydantic
import pytest

from rollcage.errors import SandboxError
from rollcage_kits import npm
from rollcage_kits.npm import NpmKit

HERE = platform.machine().replace("arm64", "aarch64")
BUILDS = {
    "for-x64": {"os": ["linux"], "cpu": ["x64"], "libc": ["glibc"]},
    "for-arm64": {"os": ["linux"], "cpu": ["arm64"], "libc": ["glibc"]},
    "for-musl": {"os": ["linux"], "libc": ["musl"]},
    "for-mac": {"os": ["darwin"]},
}
PACKAGES = BUILDS | {
    "agent": {
        "bin": {"agent": "main.js"},
        "dependencies": {"agent-extra": "1.0.0"},
        "optionalDependencies": dict.fromkeys(BUILDS, "1.0.0"),
        "scripts": {"postinstall": "exit 1"},
    },
    "loose": {"dependencies": {"agent-extra": "^1.0.0"}},
    "agent-extra": {"bin": {"ls": "main.js"}},
}


def tarball(manifest):
    files = {"package.json": json.dumps(manifest), "main.js": "#!/usr/bin/env node\nconsole.log(process.version)"}
    with io.BytesIO() as data:
        with tarfile.open(fileobj=data, mode="w") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size, member.mode = len(text), 0o600
                archive.addfile(member, io.BytesIO(text.encode()))
        return data.getvalue()


class Registry(BaseHTTPRequestHandler):
    """A stand-in for an npm registry, which records each request."""

    def do_GET(self):
        self.server.requests.append(self.path)
        name, _, version = self.path.removesuffix(".tgz").lstrip("/").partition("/")
        if name == "endless":
            self.rfile.read()
            return self.server.hung_up.set()
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            return self.send_error(401)
        if name not in PACKAGES:
            return self.send_error(404)
        manifests = {each: {"name": name, "version": each, **PACKAGES[name]} for each in ("1.0.0", "1.0.1")}
        if version:
            body = tarball(manifests[version])
        else:
            for each, manifest in manifests.items():
                shasum = hashlib.sha1(tarball(manifest)).hexdigest()
                manifest["dist"] = {"tarball": f"{self.server.url}/{name}/{each}.tgz", "shasum": shasum}
            body = json.dumps({"name": name, "versions": manifests}).encode()
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def node(lacking):
    """The host's own, in the user's cache."""
    try:
        return asyncio.run(npm._node(npm._host()))
    except SandboxError as error:
        lacking(str(error))


@pytest.fixture
def cache(node, tmp_path, monkeypatch):
    """An empty one but for Node, which stands for that of every architecture."""
    folder = tmp_path / "kits"
    folder.mkdir()
    (folder / "node").symlink_to(node)
    monkeypatch.setattr(npm, "_node", lambda subdir: asyncio.sleep(0, folder / "node"))
    return folder


@pytest.fixture
def registry(cache, tmp_path, monkeypatch):
    """Named by the user's npmrc, along with a password and settings that would spoil a kit."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.url = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        server.requests, server.hung_up = [], threading.Event()
        for name in [name for name in os.environ if name.lower().startswith("npm_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        (tmp_path / ".npmrc").write_text(f"registry={server.url}\nomit=optional\nbin-links=false\numask=077\n")
        monkeypatch.setenv("HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pack(name="agent", architecture=HERE):
    return NpmKit(NpmKit.Config(packages={name: "1.0.0"})).pack(architecture)


def on_host(packed, path):
    place, _, name = path.rpartition("/")
    return packed.mounts[place] / name


def built(cache):
    return [path for path in cache.glob("npm-*") if path.suffix != ".lock"]


async def test_a_lock_holds_an_indirect_dependency_even_at_another_version_of_the_package(registry, tmp_path):
    async def installed(version, lock):
        packed = await NpmKit(NpmKit.Config(packages={"loose": version}, lock=lock)).pack(HERE)
        modules = on_host(packed, NpmKit.modules(packed))
        return [
            json.loads((modules / name / "package.json").read_text())["version"] for name in ("loose", "agent-extra")
        ]

    packages = {
        "": {"dependencies": {"loose": "1.0.0"}},
        "node_modules/loose": {"version": "1.0.0", **PACKAGES["loose"]},
        "node_modules/agent-extra": {"version": "1.0.0"},
    }
    (lock := tmp_path / "lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": packages}))
    assert await installed("1.0.0", None) == ["1.0.0", "1.0.1"]
    assert await installed("1.0.0", lock) == ["1.0.0", "1.0.0"]
    assert await installed("1.0.1", lock) == ["1.0.1", "1.0.0"]


async def test_the_commands_run_in_a_sandbox_and_hide_none_of_the_images(registry, runtime_table):
    runtime_table("bubblewrap")
    packed = await pack()
    mounts = [word for place, folder in packed.mounts.items() for word in ("--ro-bind", folder, place)]
    system = [word for name in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", name, name)]
    script = f"agent; {packed.argv[0]} {NpmKit.modules(packed)}/agent/main.js; ls {NpmKit.commands(packed)}"
    process = await asyncio.create_subprocess_exec(
        *(shutil.which("bwrap"), "--unshare-all", *system, *mounts, "--proc", "/proc", "sh", "-c", script),
        env={"PATH": f"{NpmKit.commands(packed)}:/usr/bin:/bin"},
        stdout=asyncio.subprocess.PIPE,
    )
    version, again, *commands = (await process.communicate())[0].decode().split()
    assert version == again
    assert version.startswith("v24.")
    assert commands == ["agent", "node"]


@pytest.mark.parametrize(("architecture", "build"), [("x86_64", "for-x64"), ("aarch64", "for-arm64")])
async def test_native_builds_are_the_sandboxs(registry, architecture, build):
    packed = await pack(architecture=architecture)
    assert [path.name for path in on_host(packed, NpmKit.modules(packed)).glob("for-*")] == [build]


async def test_racing_runs_install_once_for_any_user_and_keep_no_secret(registry, cache, caplog):
    umask = os.umask(0o077)
    try:
        first, second = await asyncio.gather(pack(), pack())
    finally:
        os.umask(umask)
    assert first == second
    assert caplog.text.count("Installing agent@1.0.0") == 1
    [folder] = built(cache)
    paths = [path for path in [folder, *folder.rglob("*")] if not path.is_symlink()]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o644, 0o755}
    contents = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert b"hunter2" not in contents
    assert b"127.0.0.1" not in contents

    registry.requests.clear()
    assert await pack() == first
    assert registry.requests == []


async def test_a_failure_has_npms_words_but_no_password_and_leaves_nothing(registry, cache):
    with pytest.raises(SandboxError, match=r"^Could not install absent@1.0.0 from npm: .*404") as raised:
        await pack("absent")
    assert "hunter2" not in str(raised.value)
    assert built(cache) == []


async def test_cancelling_ends_npm_and_frees_the_lock(registry, cache):
    for _ in range(2):
        registry.requests.clear()
        registry.hung_up.clear()
        packing = asyncio.create_task(pack("endless"))
        async with asyncio.timeout(60):
            while not registry.requests:
                await asyncio.sleep(0.02)
            packing.cancel()
            await asyncio.wait([packing])
        assert packing.cancelled()
        assert registry.hung_up.wait(60)
        assert built(cache) == []


@pytest.mark.parametrize(
    "packages", [{}, {"a": "latest"}, {"a": "^1.0.0"}, {"a": "file:/etc"}, {"a": "1.0.0\n"}, {"../a": "1.0.0"}]
)
def test_only_names_with_exact_versions_are_taken(packages):
    with pytest.raises(pydantic.ValidationError):
        NpmKit.Config(packages=packages)


async def test_another_architecture_is_refused():
    with pytest.raises(SandboxError, match="x86_64 and aarch64, not riscv64"):
        await pack(architecture="riscv64")


async def test_a_kit_that_omits_a_file_is_another_kit(registry):
    whole = await pack()
    less = await NpmKit(NpmKit.Config(packages={"agent": "1.0.0"}, omit=["agent-extra/main.js"])).pack(HERE)
    assert (on_host(whole, NpmKit.modules(whole)) / "agent-extra/main.js").exists()
    assert not (on_host(less, NpmKit.modules(less)) / "agent-extra/main.js").exists()
