"""Runs of the real command that go badly. One restarts the API server, so no other test may run beside these."""

import asyncio
import signal
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import rollcage as rc
from rollcage.testing import ScriptedModel, calls

pytestmark = [pytest.mark.confined, pytest.mark.slow]

TASKS = Path(__file__).parents[3] / "examples/shell.py"
# It appends, so a command that ran twice would spoil the score.
SORT = "touch begun; sleep 10; sort -n numbers.txt >> sorted.txt"


@pytest.fixture
def space(cluster):
    return cluster.namespace()


@pytest.fixture
def running(cli, cluster, space):
    """A run whose sandboxes all wait for the model, which gives each one `run.replies` replies."""

    @contextmanager
    def running(count, workers=0, **more):
        async def script(call):
            while call.turn >= getattr(run, "replies", 0):
                await asyncio.sleep(0.1)
            return "Done." if call.turn else calls("bash", command=SORT)

        settings = [f"--set=runtime.{key}={value}" for key, value in (space.table | more).items()]
        settings += [f"--workers={workers}"] if workers else []
        with ScriptedModel(script) as model:
            words = ["eval", TASKS, "-m", "m", "--base-url", model.url, "--harness", "bash", "-o", "run"]
            with cli.start(*words, "-c", count, f"--set=taskset.n={count}", *settings) as run:
                try:
                    cluster.until(lambda: len(model.calls) == count or run.poll() is not None, 600)
                    assert run.poll() is None, run.communicate()
                    yield run
                finally:
                    run.kill()

    return running


def kill_the_reaper(run):
    [reaper] = [child for child in psutil.Process(run.pid).children() if "rollcage.provision.reaper" in child.cmdline()]
    reaper.kill()


@pytest.mark.parametrize(("count", "workers"), [(50, 0), (4, 2)])
def test_a_run_outlasts_a_restart_of_the_api_server_and_the_loss_of_a_pod(cluster, space, running, cli, count, workers):
    with running(count, workers) as run:
        pods = space.names()
        assert len(pods) == count
        assert Counter(request["verb"] for request in space.requests()[0])["watch"] == max(workers, 1)
        run.replies = 1
        cluster.until(lambda: "begun" in space.kubectl("exec", pods[1], "--", "ls", "/workspace"))
        space.kubectl("delete", "pod", pods[0], "--wait=false")
        cluster.restart_api_server()
        run.replies = 2
        print(*run.communicate(timeout=600))
        outcomes = Counter(each.error.blame if each.error else each.reward for each in rc.Run(cli.folder / "run"))
        assert outcomes == {1: count - 1, "infrastructure": 1}
        resumed = cli("resume", "run")
    assert resumed.returncode == 0, resumed.err
    assert [episode.reward for episode in rc.Run(cli.folder / "run")] == [1] * count
    cluster.until(lambda: not space.names("pods,jobs"))


@pytest.mark.parametrize(("count", "workers"), [(50, 0), (4, 2)])
def test_no_pod_is_left_thirty_seconds_after_kill_9(cluster, space, running, count, workers):
    with running(count, workers):
        assert len(space.names()) == count
    cluster.until(lambda: not space.names(), 30)


def test_gc_removes_the_pods_of_a_run_whose_reaper_was_lost(cluster, space, running, cli):
    with running(2) as run:
        kill_the_reaper(run)
    pods = space.names()
    swept = cli("gc", "--json").json
    assert (len(pods), swept["boxes"], swept["errors"]) == (2, pods, [])
    cluster.until(lambda: not space.names())


def test_the_lease_is_renewed_and_removes_everything_once_its_host_has_vanished(cluster, space, running, cli):
    with running(2, lease_seconds=12) as run:
        pods = space.names()
        cluster.until(lambda: Counter(request["verb"] for request in space.requests()[0])["patch"] > 4)
        assert (len(pods), space.names()) == (2, pods)
        run.send_signal(signal.SIGSTOP)  # like a host with no power, it does not even close its connections
        cluster.until(lambda: not space.names("pods,jobs"))
        run.send_signal(signal.SIGCONT)
        run.replies = 2
        run.communicate(timeout=300)
    assert [episode.error.blame for episode in rc.Run(cli.folder / "run")] == ["infrastructure"] * 2
