"""What a pod can reach, on a cluster that enforces no NetworkPolicy."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest

import rollcage as rc
from rollcage.errors import SandboxError, UsageError
from rollcage.testing import sandbox
from rollcage_kubernetes import manifest
from rollcage_kubernetes.runtime import Kubernetes

pytestmark = pytest.mark.confined

CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 20)"
SERVE = "import socket, time; server = socket.create_server(('', 8000)); print(flush=True); time.sleep(600)"
BRING_UP = "/.rollcage-tools/busybox ip link set eth0 up"
NET_ADMIN = {"spec": {"containers": [{"name": "main", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}]}}
TOKEN = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}


async def test_a_pod_with_no_network_reaches_no_server_beside_it_and_an_open_one_does(cluster, space, make):
    async with AsyncExitStack() as stack:
        on_node = stack.enter_context(cluster.socket())
        on_node.bind((cluster.node_address, 0))
        on_node.listen()
        starts = [sandbox(make(), rc.SandboxSpec(network=network)) for network in ("open", "open", "none")]
        neighbour, opened, closed = await asyncio.gather(*map(stack.enter_async_context, starts))
        await (await neighbour.spawn(["python3", "-c", SERVE])).read()

        assert "not permitted" in (await closed.exec(BRING_UP)).stderr
        for host, port in (on_node.getsockname(), (space.pod(neighbour.name)["status"]["podIP"], 8000)):
            connect = ["python3", "-c", CONNECT, host, str(port)]
            assert (await opened.exec(connect)).exit_code == 0
            assert "Network is unreachable" in (await closed.exec(connect)).stderr
        for box in (opened, closed):
            assert "kubernetes.io" not in await box.read("/proc/mounts")
            assert "Read-only" in (await box.exec("touch /.rollcage-tools/file")).stderr


@pytest.mark.slow
async def test_no_network_is_refused_where_it_cannot_be_cut_even_under_a_policy_that_denies_all(cluster, make):
    space = cluster.namespace(**{"pod-security.kubernetes.io/enforce": "baseline"})
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    policy["metadata"] = {"name": "deny", "namespace": space.name}
    cluster.apply(policy | {"spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}})
    with pytest.raises(SandboxError, match=r"NET_ADMIN.*needs a namespace at the level privileged"):
        await sandbox(make(space)).__aenter__()
    async with sandbox(make(space), rc.SandboxSpec(network="open")) as box:
        assert (await box.exec(["python3", "-c", CONNECT, cluster.node_address, "6443"])).exit_code == 0


@pytest.mark.parametrize(
    ("pod", "complaint"),
    [
        ({"spec": {"hostNetwork": True}}, "hostNetwork"),
        ({"spec": {"hostPID": True}}, "hostPID"),
        (NET_ADMIN, "the container main has the privileges to bring its network back"),
        ({"spec": {"volumes": [TOKEN]}}, "holds a service account's token"),
        ({"spec": {"containers": "main"}}, "not shaped like a pod"),
    ],
)
def test_a_template_that_would_undo_isolation_is_refused(pod, complaint):
    with pytest.raises(UsageError, match=complaint):
        Kubernetes(Kubernetes.Config(pod=pod)).admit(rc.SandboxSpec())


def test_a_template_may_give_privileges_only_to_a_pod_whose_network_is_always_open():
    runtime = Kubernetes(Kubernetes.Config(pod=NET_ADMIN))
    runtime.admit(rc.SandboxSpec(network="open"))
    with pytest.raises(UsageError, match="bring its network back"):
        runtime.admit(rc.SandboxSpec(network="open", scoring_network="none"))


async def test_a_pod_that_the_cluster_gives_privileges_is_refused(make, monkeypatch):
    runtime = make()
    post = runtime._post
    monkeypatch.setattr(runtime, "_post", lambda body: post(manifest.merged(body, NET_ADMIN)))  # as a webhook would
    with pytest.raises(SandboxError, match=r"The cluster changed a pod .* bring its network back"):
        await sandbox(runtime).__aenter__()


@pytest.mark.slow
def test_the_helper_never_cuts_the_network_of_a_node(cluster, space, make):
    config = make(pod={"spec": {"hostNetwork": True}}).config
    pod = manifest.build(config, rc.SandboxSpec(image=config.image), {}, None, False)
    cluster.apply(
        manifest.merged(pod, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "host", "namespace": space.name}})
    )
    cluster.until(lambda: space.pod("host")["status"]["phase"] == "Failed")
    assert "in its node's network" in json.dumps(space.pod("host")["status"])
    space.kubectl("delete", "pod", "host")
