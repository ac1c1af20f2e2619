"""What a spec and the settings make of a pod, and the wait for one."""

import asyncio
import json
import os

import pytest

import rollcage as rc
from rollcage.errors import SandboxError, UsageError
from rollcage.testing import calls, sandbox
from rollcage_kubernetes import manifest
from rollcage_kubernetes.runtime import Kubernetes

pytestmark = pytest.mark.confined


class Touch(rc.Task):
    @rc.reward
    async def touched(self, sandbox: rc.Sandbox) -> bool:
        return not (await sandbox.exec("test -e done")).exit_code


def touch(call):
    return "Done." if call.turn else calls("bash", command="touch done")


def test_a_template_adds_to_the_pod_and_cannot_replace_what_rollcage_sets():
    main = {"name": "main", "image": "other", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    spec = {"containers": [main], "initContainers": [{"name": "theirs"}], "automountServiceAccountToken": True}
    config = Kubernetes.Config(pod={"spec": spec | {"tolerations": [{"key": "a"}]}}, tolerations=[{"key": "b"}])
    before = config.model_dump()
    pod = manifest.build(config, rc.SandboxSpec(image="mine", cpus=0.5), {}, None, False)["spec"]
    [main] = pod["containers"]
    assert (main["image"], main["resources"]["limits"], pod["automountServiceAccountToken"]) == (
        "mine",
        {"cpu": "500m"},
        False,
    )
    assert [mount["mountPath"] for mount in main["volumeMounts"]] == ["/data", "/.rollcage-tools"]
    assert [container["name"] for container in pod["initContainers"]] == ["rollcage-helper", "theirs"]
    assert (pod["tolerations"], config.model_dump()) == ([{"key": "a"}, {"key": "b"}], before)


def test_a_limit_on_processes_is_refused():
    with pytest.raises(UsageError, match="podPidsLimit"):
        Kubernetes(Kubernetes.Config()).admit(rc.SandboxSpec(processes=10))


class Settings(rc.Task):
    @rc.reward
    async def applied(self, sandbox: rc.Sandbox) -> bool:
        seen = (await sandbox.exec('id -un; pwd; echo "$HOME $GREETING"')).stdout
        assert seen == "nobody\n/var/tmp\n/srv hello\n"
        return (await sandbox.exec("id -u", user="root")).stdout == "0\n"


@pytest.mark.slow
def test_an_images_user_folder_and_variables_apply_in_its_first_pod_and_in_later_ones(play):
    tasks = [Settings(prompt="first"), Settings(prompt="second")]
    run = play(tasks, "Done.", settings={"run.concurrency": 1}, image="localhost/rollcage-settings:test")
    assert [(episode.error, episode.reward) for episode in run.episodes] == [(None, 1)] * 2


@pytest.mark.slow
async def test_an_image_with_no_python_is_sent_the_kit_read_only(make, packed_kits):
    async with sandbox(make(image="localhost/rollcage-busybox:test"), rc.SandboxSpec(disk_mb=10)) as box:
        assert (await box.exec([*box.python, "-c", "print(6 * 7)"])).stdout == "42\n"
        assert "Read-only" in (await box.exec("touch /.rollcage-kits/python/file")).stderr
        await asyncio.sleep(25)  # in which the kubelet measures the disk, and must not count the kit against its limit
        assert (await box.exec("true")).exit_code == 0


@pytest.mark.slow
async def test_a_pod_waits_with_the_schedulers_reason_and_then_has_all_its_settings(cluster, space, make, caplog):
    mark = f"test-{os.urandom(4).hex()}"
    scheduling = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": mark}, "handler": "runc"}
    cluster.apply(scheduling)
    runtime = make(
        gpu_resource=f"example.com/{mark}",
        node_selector={"kubernetes.io/os": "linux"},
        tolerations=[{"key": mark, "operator": "Exists"}],
        runtime_class=mark,
        pull_secrets=["registry"],
        pod={
            "metadata": {"labels": {"team": "rl"}},
            "spec": {"containers": [{"name": "main", "env": [{"name": "A", "value": "1"}]}]},
        },
    )

    async def add_gpus():
        while f"Insufficient example.com/{mark}" not in caplog.text:
            await asyncio.sleep(0.1)
        capacity = json.dumps({"status": {"capacity": {f"example.com/{mark}": "2"}}})
        cluster.kubectl("patch", "node", "node", "--subresource=status", "--type=merge", "--patch", capacity)

    adding = asyncio.create_task(add_gpus())
    async with asyncio.timeout(120), sandbox(runtime, rc.SandboxSpec(gpus=2, cpus=0.5, memory_mb=200)) as box:
        assert adding.done()
        assert (await box.exec("echo $A")).stdout == "1\n"
        limit = await box.exec("cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes")
        assert int(limit.stdout) == 200 << 20
        pod = space.pod(box.name)
    spec = pod["spec"]
    assert spec["containers"][0]["resources"]["requests"] == {
        "cpu": "500m",
        "memory": "200Mi",
        f"example.com/{mark}": "2",
    }
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == (mark, {"kubernetes.io/os": "linux"})
    assert (spec["tolerations"][0]["key"], spec["imagePullSecrets"]) == (mark, [{"name": "registry"}])
    assert pod["metadata"]["labels"]["team"] == "rl"


@pytest.mark.slow
async def test_what_only_the_nodes_events_tell_is_shown(make, caplog):
    mount = {"name": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    pod = {"spec": {"containers": [mount], "volumes": [{"name": "data", "configMap": {"name": "absent"}}]}}
    starting = asyncio.create_task(sandbox(make(pod=pod)).__aenter__())
    async with asyncio.timeout(120):
        while 'configmap "absent" not found' not in caplog.text:
            assert not starting.done()
            await asyncio.sleep(0.2)
    starting.cancel()
    await asyncio.wait([starting])


@pytest.mark.slow
def test_a_full_quota_is_waited_for(cluster, play, caplog):
    space = cluster.namespace()
    space.kubectl("create", "quota", "small", "--hard=pods=2,limits.memory=1Gi")
    run = play([Touch(prompt=str(number)) for number in range(4)], touch, space, memory_mb=200)
    assert [(episode.error, episode.reward) for episode in run.episodes] == [(None, 1)] * 4
    assert caplog.text.count("exceeded quota: small") == 1


@pytest.mark.slow
async def test_a_runtime_class_that_the_cluster_lacks_is_named(make):
    with pytest.raises(SandboxError, match='RuntimeClass "gvisor" not found'):
        await sandbox(make(runtime_class="gvisor")).__aenter__()


@pytest.mark.slow
def test_a_harbor_task_is_graded_by_its_own_tests(play, space, tmp_path):
    check = "if test -e done; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
    manifest = f'[environment]\ndocker_image = "{space.table["image"]}"\nnetwork_mode = "no-network"\ncpus = 1\n'
    for name in ("solved", "ignored"):
        for path, text in {
            "task.toml": manifest,
            "instruction.md": name,
            "tests/test.sh": f"#!/bin/bash\n{check}\n",
        }.items():
            (file := tmp_path / "tasks" / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    run = play(tmp_path / "tasks", lambda call: "No." if "ignored" in str(call.messages) else touch(call))
    assert {episode.task_key: episode.error or episode.reward for episode in run.episodes} == {
        "solved": 1,
        "ignored": 0,
    }
