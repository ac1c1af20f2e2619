"""What cloud runtimes share, on a provider whose boxes are folders and whose streams are as bad as can be."""

import asyncio
import hashlib
import itertools
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollcage as rc
from rollcage.contracts import Box, CloudRuntime, LocalPipe, cloud
from rollcage.errors import SandboxError, UsageError
from rollcage.plugins.registry import installed
from rollcage.sandbox import relay, strays, tether
from rollcage.testing import sandbox


class Unreliable:
    def __init__(self, pipe, chance, luck):
        self.pipe, self.chance, self.luck, self.silent = pipe, chance, luck, False

    async def read(self):
        data = await self.pipe.read()
        assert data.isascii()
        if self.luck.random() < self.chance:
            match self.luck.choice(["drop", "skip", "repeat"]):
                case "drop":
                    raise ConnectionResetError
                case "skip" if len(data) > 1:
                    return data[len(data) // 2 :]
                case "repeat":
                    return data * 2
        return data

    async def write(self, data):
        assert data.isascii()
        if self.luck.random() < self.chance:
            await self.pipe.write(data[: self.luck.randrange(len(data) + 1)])
            raise ConnectionResetError
        await self.pipe.write(data * (2 if self.luck.random() < self.chance else 1))

    async def close(self):
        return await self.pipe.close()


class Folders(CloudRuntime):
    class Config(CloudRuntime.Config):
        root: Path
        chance: float = 0
        python: str = sys.executable
        refusal: str = ""

    title, credentials = "Folders", ("FOLDERS_KEY",)

    def __init__(self, config):
        super().__init__(config)
        self.luck, self.spawns, self.renewals, self.uploads = random.Random(0), 0, 0, 0

    def classify(self, error):
        return {ConnectionError: "passing", PermissionError: "account"}.get(type(error), "final")

    async def create(self, name, spec, mounts):
        async def make():
            if self.config.refusal:
                raise PermissionError(self.config.refusal)
            (self.config.root / name).mkdir()

        await self.request("make a box", make)
        return Box(workdir=str(self.config.root / name), python=self.config.python)

    async def spawn(self, name, argv):
        self.spawns += 1
        login = ["sh", "-c", 'printf "Welcome"; exec "$@"', "sh", *argv]
        pipe = await LocalPipe.start(login, env={"PATH": "/usr/bin:/bin", "ROLLCAGE_COMMAND": name})
        return Unreliable(pipe, self.config.chance, self.luck)

    async def destroy(self, name):
        strays.kill(name)
        for folder in (self.config.root / name, f"/tmp/.{name}"):
            shutil.rmtree(folder, ignore_errors=True)

    async def list(self, label):
        return [path.name for path in self.config.root.glob(f"{label}*")]

    async def renew(self, name):
        self.renewals += 1

    async def upload(self, name, source, path):
        self.uploads += 1
        shutil.copy(source, path)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FOLDERS_KEY", "key-0123456789abcdef")
    monkeypatch.setattr(cloud, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(tether, "STALL", 0.5)
    return lambda **settings: Folders(Folders.Config(root=tmp_path, **settings))


@given(st.lists(st.tuples(st.sampled_from(["say", "carry", "twice", "lose", "attach"]), st.booleans(), st.binary())))
def test_a_channel_loses_and_repeats_nothing_whatever_befalls_its_lines(steps):
    ends, said, heard = (relay.Channel(), relay.Channel()), [b"", b""], [b"", b""]

    def attach():
        for end in ends:
            end.attach()

    def carry(side, spoil=lambda line: line):
        try:
            heard[side] += ends[not side].incoming(spoil(ends[side].outgoing()))
        except relay.Broken:
            attach()

    for step, side, data in steps:
        said[side] += data
        ends[side].unacknowledged += data
        if step == "attach":
            attach()
        elif step != "say":
            carry(side, {"carry": bytes, "twice": lambda line: line * 2, "lose": lambda line: line[:-3]}[step])
        assert said[side].startswith(heard[side])
    attach()
    for side in (0, 1, 0, 1):
        carry(side)
    assert heard == said
    assert not any(end.unacknowledged for end in ends)


async def test_the_link_goes_on_over_dropped_streams(folders, monkeypatch):
    monkeypatch.setattr(tether, "TRIES", 30)
    runtime, data = folders(chance=0.03), random.Random(0).randbytes(12 << 20)
    async with sandbox(runtime) as box:
        echoed = await box.exec(["cat"], stdin=data, max_output=len(data))
        assert hashlib.sha256(echoed.stdout_bytes).digest() == hashlib.sha256(data).digest()
        for _ in range(40):
            await box.exec("echo once >> log")
        assert await box.read("log") == "once\n" * 40
    assert runtime.spawns > 3


async def test_a_dead_guest_and_a_missing_python_are_told_apart_from_a_dropped_stream(folders):
    async with sandbox(folders()) as box:
        with pytest.raises(SandboxError, match="died"):
            await box.exec("kill -9 $PPID")
    runtime = folders(python="no-such-python")
    with pytest.raises(SandboxError, match=r"Python did not start.*no-such-python"):
        await sandbox(runtime).__aenter__()
    assert runtime.spawns == 1


async def test_a_box_is_renewed_while_it_lives_and_large_files_take_the_providers_way(folders, tmp_path):
    runtime = folders(lease_seconds=1)
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/large").write_bytes(data := random.Random(0).randbytes(2 << 20))
    (tmp_path / "small").write_text("x")
    async with sandbox(runtime) as box:
        for name in ("small", "tree", "tree/large"):
            await box.upload(tmp_path / name, name.replace("/", "-"))
        assert await box.read_bytes("tree/large") == await box.read_bytes("tree-large") == data
        assert runtime.uploads == 2
        await runtime.deliver(box.name, {f"{box.workdir}/a kit": tmp_path / "tree"})
        assert await box.read_bytes("a kit/large") == data
        Path(tempfile.gettempdir(), f".{box.name}-0.tgz").unlink(missing_ok=True)
        while not runtime.renewals:
            await asyncio.sleep(0.05)
    renewals = runtime.renewals
    await asyncio.sleep(0.5)
    assert runtime.renewals == renewals


@pytest.mark.parametrize(
    ("error", "tries", "fatal"),
    [(ConnectionError, cloud.TRIES, False), (PermissionError, 1, True), (KeyError, 1, False)],
)
async def test_only_passing_troubles_are_tried_again_and_no_key_is_shown(folders, error, tries, fatal):
    count = itertools.count()

    async def call():
        next(count)
        raise error("bad key-0123456789abcdef")

    with pytest.raises(SandboxError, match=r"Folders could not try: .*bad \[redacted\]") as caught:
        await folders().request("try", call)
    assert (next(count), caught.value.fatal) == (tries, fatal)
    with pytest.raises(SandboxError, match=r"no answer within 0\.01 s"):
        await folders().request("wait", asyncio.Event().wait, 0.01)


def test_the_rate_of_creation_is_shared_through_the_machine(folders, monkeypatch):
    folders()
    clock = iter([100, 100, 100.25, 101, 101, 50, 50])
    monkeypatch.setattr(cloud, "time", type("Clock", (), {"time": clock.__next__}))
    assert [cloud._take_turn("Folders", 1) for _ in range(4)] == [
        0,
        0.75,
        0,
        0,
    ]  # the last after the clock was set back


class Boxed(rc.Task):
    @rc.reward
    async def ran(self, sandbox: rc.Sandbox):
        return True


def test_missing_credentials_are_refused_and_a_spent_account_stops_the_run(folders, evaluate, tmp_path, monkeypatch):
    folders()
    tasks = [Boxed(prompt=str(number)) for number in range(20)]
    settings = {"runtime": {"type": "folders", "root": tmp_path, "refusal": "Add a payment method."}}
    with installed().lending("runtime", "folders", f"{__name__}:Folders"):
        run = evaluate(tasks, "Done.", settings, concurrency=1)
        assert [episode.error.kind for episode in run.episodes] == ["sandbox"]
        assert "Add a payment method." in run.manifest.stopped
        monkeypatch.delenv("FOLDERS_KEY")
        with pytest.raises(UsageError, match="set FOLDERS_KEY"):
            evaluate(tasks, "Done.", settings)
