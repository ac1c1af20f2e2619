import asyncio
import contextlib
import json
import time

import psutil
import pytest

from rollcage.testing import ScriptedModel

TASKS = """
import os, re, subprocess, sys, time
import rollcage as rc

print("loading")

class Echo(rc.Task):
    trick: str = ""

    @rc.reward
    async def echoed(self, trace):
        if self.trick == "die":
            os._exit(3)
        if self.trick == "spin":
            print("spinning", flush=True)
            re.match("(a+)+$", "a" * 99 + "b")
        if self.trick == "shout":
            print("noise", os.environ.get("ROLLCAGE_TOKEN"), sys.stdin.read())
            os.write(1, b"\\0" * 99)
            subprocess.run(["echo", "noise"])
        return trace.last_reply == self.prompt

    @rc.metric
    async def pid(self):
        return os.getpid()

@rc.taskset
def echoes(n: int = 12, trick: str = ""):
    return [Echo(id=number, prompt=f"hold {number}" if number >= 6 else "go", trick=trick) for number in range(n)]
"""


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("ROLLCAGE_TOKEN", raising=False)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    return tmp_path / "tasks.py"


@pytest.fixture
def model():
    """Echoes the prompt. One that starts with `hold` waits for as long as `model.holding` is true."""

    async def script(call):
        while call.prompt.startswith("hold") and model.holding:
            await asyncio.sleep(0.02)
        return call.prompt

    with ScriptedModel(script) as model:
        model.holding = True
        yield model


@pytest.fixture
def tables(file, model):
    return {"taskset": {"id": str(file)}, "model": {"name": "scripted", "base_url": model.url}}


@pytest.fixture
def until():
    async def until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never came to pass"
            await asyncio.sleep(0.01)

    return until


@pytest.fixture
def running():
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return running


@pytest.fixture
def serve(cli, file, model, tmp_path):
    """Starts the real command. The process comes back with its `url`, its `log` and a way to list its `workers`."""
    with contextlib.ExitStack() as stack:

        def serve(*words, workers=1, taskset=file, **options):
            log = tmp_path / f"serve-{time.monotonic_ns()}.log"
            common = ("-m", "scripted", "--base-url", model.url, "--port", 0, "--json", "--workers", workers)
            stderr = stack.enter_context(log.open("w"))
            process = stack.enter_context(cli.start("serve", taskset, *common, *words, stderr=stderr, **options))
            stack.callback(process.kill)
            greeting = json.loads(process.stdout.readline() or "{}")
            assert greeting.get("pid") == process.pid, log.read_text()
            process.url, process.log, process.workers = greeting["url"], log, psutil.Process(process.pid).children
            return process

        yield serve
