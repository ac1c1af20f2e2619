"""The protocol's own reference server, which is written in TypeScript."""

import asyncio
import os
import platform
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rollcage as rc
from rollcage.errors import SandboxError
from rollcage.testing import calls
from rollcage.testing.placements import answers
from rollcage_kits.npm import NODE, NpmKit

PACKAGE = "@modelcontextprotocol/server-everything"


def test_the_reference_server_works_by_command_and_by_url(request, lacking):
    """Only this part may download. It runs `TestConfined` with an empty environment and only loopback."""
    if sys.platform != "linux":
        lacking("the kit's Node is for Linux")
    try:
        packed = asyncio.run(NpmKit(NpmKit.Config(packages={PACKAGE: "2026.8.31"})).pack(platform.machine()))
    except SandboxError as error:
        lacking(str(error))
    [packages] = [folder for place, folder in packed.mounts.items() if place != NODE]
    server = os.pathsep.join([f"{packed.mounts[NODE]}/bin/node", f"{packages}/node_modules/{PACKAGE}/dist/index.js"])
    confine = [sys.executable, request.config.rootpath / "scripts/confine.py"]
    inner = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{Path(__file__)}::TestConfined"]
    env = os.environ | {"ROLLCAGE_TEST_REFERENCE": server}
    done = subprocess.run([*confine, *inner], env=env, capture_output=True, text=True, timeout=600)
    assert "3 passed" in done.stdout, done.stdout + done.stderr


class Job(rc.Task):
    @rc.reward
    def summed(self, trace: rc.Trace) -> bool:
        return any("42" in message.text for message in trace.messages if message.role == "tool")


class TestConfined:
    __test__ = "ROLLCAGE_TEST_REFERENCE" in os.environ

    @pytest.fixture(params=["command", "streamableHttp", "sse"])
    def table(self, request):
        server = os.environ["ROLLCAGE_TEST_REFERENCE"].split(os.pathsep)
        if request.param == "command":
            yield {"command": server}
            return
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = free.getsockname()
        with subprocess.Popen([*server, request.param], env={"PORT": str(address[1])}) as process:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(address):
                        break
                time.sleep(0.05)
            transport, path = ("sse", "sse") if request.param == "sse" else ("http", "mcp")
            yield {"url": f"http://127.0.0.1:{address[1]}/{path}", "transport": transport}
            process.kill()

    def test_its_tools_answer(self, evaluate, table, monkeypatch):
        monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")  # which loopback must not go through
        monkeypatch.setattr("rollcage.builtins.providers.http._proxy_for", lambda url: None)
        script = [calls("get-sum", a=40, b=2), calls("get-tiny-image"), calls("get-sum", a="x"), "Done."]
        run = evaluate([Job(prompt="Go.")], script, {"tools.everything": table}, rollouts=2)
        assert [episode.reward for episode in run.episodes] == [1, 1], run.episodes[0].error
        _, drawn, wrong = answers(run.episodes[0])
        assert any(
            part.type == "image" and part.url.startswith("data:image/png;base64,iVBOR") for part in drawn.content
        )
        assert wrong.is_error
