"""Runs of the real command that end badly."""

import asyncio
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from rollcage.testing import ScriptedModel, calls, sandbox

pytestmark = pytest.mark.confined

TASKS = Path(__file__).parents[2] / "examples/shell.py"


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def running(cli, table):
    """A run whose boxes all wait for the model."""

    @contextmanager
    def running(count, **more):
        settings = [f"--set=runtime.{key}={value}" for key, value in (table | more).items()]
        with ScriptedModel(lambda call: asyncio.sleep(600)) as model:
            words = ["eval", TASKS, "-m", "m", "--base-url", model.url, "--harness", "bash", "-n", count, *settings]
            with cli.start(*words, env=os.environ.copy()) as run:
                try:
                    until(lambda: len(model.calls) == count or run.poll() is not None)
                    assert run.poll() is None, run.communicate()
                    yield run
                finally:
                    run.kill()

    return running


def kill_the_reaper():
    sign = f"rollcage.provision.reaper\0{os.environ['XDG_STATE_HOME']}/".encode()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if sign in path.read_bytes():
                return os.kill(int(path.parent.name), signal.SIGKILL)
    pytest.fail("the run has no reaper")


def test_a_lease_is_renewed_and_ends_a_box_whose_host_has_vanished(stand_in, running):
    stand_in.minute, stand_in.leases_hold = 1, False  # so that a busy machine cannot miss a renewal
    with running(1, lease_seconds=2) as run:
        [box] = stand_in.alive()
        before = box.renewals
        until(lambda: box.renewals > before + 1)
        kill_the_reaper()
        run.send_signal(signal.SIGSTOP)  # like a host with no power, it does not even close its connections
        stand_in.leases_hold = True
        until(lambda: box.ended)
    assert box.ended == "lease"


def test_the_reaper_ends_the_boxes_of_a_killed_run(stand_in, running):
    with running(3):
        assert len(stand_in.alive()) == 3
    until(lambda: not list(Path(os.environ["XDG_STATE_HOME"]).glob("rollcage/runs/*.json")))
    assert [box.ended for box in stand_in.boxes.values()] == ["deleted"] * 3


def test_a_set_up_is_reused_and_its_snapshot_dies_with_the_run_or_is_reaped(stand_in, running, evaluate, table):
    def sort(call):
        return "Done." if call.turn else calls("bash", command="ls sorted.txt || sort -n numbers.txt > sorted.txt")

    settings = {f"runtime.{key}": value for key, value in (table | {"reuse_setup": True}).items()}
    run = evaluate(TASKS, sort, settings, harness="bash", n=1, rollouts=3)
    assert [(episode.reward, episode.traces[0].notes) for episode in run.episodes] == [(1, [])] * 3
    assert (len(stand_in.lifetimes), stand_in.snapshots) == (1, {})
    with running(1, reuse_setup="true"):
        assert len(stand_in.snapshots) == 1
    until(lambda: not list(Path(os.environ["XDG_STATE_HOME"]).glob("rollcage/runs/*")))
    assert stand_in.snapshots == {}


async def test_gc_finds_a_dead_runs_boxes_by_label_and_spares_a_live_runs(service, running, cli, make):
    with running(3):
        kill_the_reaper()
    async with sandbox(make()) as bystander:
        swept = (await asyncio.to_thread(cli, "gc", "--json", env=os.environ.copy())).json
        assert (len(swept["boxes"]), swept["live_runs"], swept["errors"]) == (3, 1, [])
        assert (await bystander.exec("true")).exit_code == 0
        assert not service or [box.name for box in service.alive()] == [bystander.name]
