"""What is scored when a stream, the API server or a pod is lost."""

import asyncio
import json

import pytest

import rollcage as rc
from rollcage.errors import SandboxError
from rollcage.sandbox import link
from rollcage.testing import calls, sandbox
from rollcage_kubernetes.pod import Pod

pytestmark = pytest.mark.confined

COUNT = "echo once >> runs; i=0; while [ ! -e stop ]; do echo $i; i=$((i + 1)); sleep 0.01; done; cat runs"


async def test_a_command_runs_once_and_loses_no_output_while_its_stream_drops(cluster, make):
    async with sandbox(make()) as box:
        counting = asyncio.create_task(box.exec(COUNT))
        for _ in range(3):
            await box.exec("until [ -e runs ]; do sleep 0.01; done; sleep 0.1")
            cluster.drop_connections()
        with cluster.unreachable():
            stopping = asyncio.create_task(box.exec("echo once >> stop"))
            await asyncio.sleep(1)
        await stopping
        *numbers, runs = (await counting).stdout.splitlines()
        assert (runs, await box.read("stop")) == ("once", "once\n")
        assert numbers == [str(number) for number in range(max(len(numbers), 10))]


def evict(space, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{space.name}/pods/{name}/eviction"
    space.cluster.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(eviction))


def delete(space, name):
    space.kubectl("delete", "pod", name, "--wait=false")


def delete_unseen(space, name):
    with space.cluster.unreachable():
        space.kubectl("delete", "pod", name)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (evict, "its pod was evicted"),
        pytest.param(delete, "deleted from outside", marks=pytest.mark.slow),
        pytest.param(delete_unseen, "deleted from outside", marks=pytest.mark.slow),
    ],
)
def test_a_pod_that_is_ended_during_its_tests_is_the_infrastructures_error_and_no_zero(play, space, end, cause):
    class Tested(rc.Task):
        @rc.reward
        async def passes(self, sandbox: rc.Sandbox) -> bool:
            tests = asyncio.create_task(sandbox.exec("sleep 600"))
            await asyncio.to_thread(end, space, sandbox.name)
            try:
                return not (await tests).exit_code
            except SandboxError:
                return False

    [episode] = play([Tested(prompt="Go.")], "Done.").episodes
    assert (episode.reward, episode.error.blame) == (None, "infrastructure")
    assert cause in episode.error.message


@pytest.mark.slow
async def test_an_outage_that_outlasts_the_link_is_the_infrastructures_even_once_it_is_over(cluster, make, monkeypatch):
    monkeypatch.setattr(link, "SILENCE", 5)
    async with sandbox(runtime := make()) as box:
        asked, diagnose = asyncio.Event(), runtime.cause_of_death
        runtime.cause_of_death = lambda name: asked.set() or diagnose(name)
        with cluster.unreachable():
            command = asyncio.create_task(box.exec("sleep 600"))
            await asked.wait()
        with pytest.raises(SandboxError, match="out of reach") as raised:
            await command
    assert raised.value.blame == "infrastructure"


class Alive(rc.Task):
    @rc.reward
    async def waits(self, sandbox: rc.Sandbox) -> bool:
        return not (await sandbox.exec("test -e done")).exit_code


SMALL_DISK = {
    "containers": [{"name": "main", "volumeMounts": [{"name": "small", "mountPath": "/workspace"}]}],
    "volumes": [{"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}],
}
# Some kernels kill only the largest process, and the pod lives on. But a file in memory belongs to no process.
HOARD = "head -c 900000000 /dev/zero > /dev/shm/a"


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("command", "settings", "blame", "cause"),
    [
        slow("kill -9 -1", {}, "agent", "died"),
        slow(HOARD, {"memory_mb": 48}, "agent", "ran out of memory, at its limit of 48Mi"),
        slow("head -c 50000000 /dev/zero > large; sleep 170", {"disk_mb": 10}, "agent", "more than its disk's limit"),
        ("cat /dev/zero > large", {"pod": {"spec": SMALL_DISK}}, "infrastructure", "sandboxes share was full"),
    ],
    ids=["killed", "memory", "own-disk", "shared-disk"],
)
def test_a_wrecked_sandbox_is_an_error_with_its_cause(play, command, settings, blame, cause):
    def script(call):
        return "Done." if call.turn else calls("bash", command=command)

    [episode] = play([Alive(prompt="Go.")], script, **settings).episodes
    assert episode.error, episode.traces[0].messages
    assert (episode.reward, episode.error.blame, cause in episode.error.message) == (None, blame, True), episode.error


@pytest.mark.slow
async def test_an_agents_housekeeping_does_not_end_its_pod(cluster, make):
    async with sandbox(make()) as box:
        await box.exec('kill -TERM 1 -1; kill -KILL 1; rm -r "$PWD"; /.rollcage-tools/busybox killall sleep python3')
        cluster.drop_connections()
        assert (await box.exec("echo still here")).stdout == "still here\n"


def main_is(state, **status):
    return status | {"containerStatuses": [{"name": "main", "image": "i", "restartCount": 0, "state": state}]}


def ended(**how):
    return {"terminated": how}


def pull(reason, message):
    return main_is({"waiting": {"reason": reason, "message": message}})


LOW_MEMORY = {"reason": "Evicted", "phase": "Failed", "message": "The node was low on resource: memory."}


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (main_is(ended(exitCode=137, reason="OOMKilled")), "its node ran out of memory"),
        (main_is(ended(exitCode=137, reason="Error"), **LOW_MEMORY), "low on resource"),
        (main_is(ended(exitCode=255, reason="Unknown")), "ended with status 255"),
        ({"phase": "Failed", "reason": "OutOfcpu"}, "its node ended its pod: OutOfcpu"),
        (pull("ErrImagePull", "pull QPS exceeded"), None),
        (pull("ImagePullBackOff", "429 Too Many Requests"), None),
    ],
)
def test_what_a_healthy_test_node_never_reports_is_not_the_agents_fault(status, cause):
    pod = Pod("name", {})
    pod.update({"metadata": {}, "spec": {"containers": [{"name": "main"}]}, "status": status})
    assert (cause in pod.end.cause and not pod.end.inside) if cause else pod.end is None
