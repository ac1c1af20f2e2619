"""Finding the cluster and signing in, and what is said when that fails."""

import asyncio
import base64
import contextlib
import json
import re
import socket
import sys
from pathlib import Path

import pytest

from rollcage.errors import SandboxError, UsageError
from rollcage.testing import sandbox
from rollcage_kubernetes import credentials
from rollcage_kubernetes.runtime import Kubernetes

pytestmark = pytest.mark.confined

ROOT = Path(__file__).parents[3]
CONTEXTS = "contexts: [{name: prod, context: {namespace: a}}, {name: staging, context: {}}]\n"
PLUGIN = """#!/bin/sh
echo run >>"$0.runs"
printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}' \\
    "$(cat "$0.token")"
"""


@pytest.mark.parametrize(
    ("text", "context", "complaint"),
    [
        (None, None, "There is no kubeconfig at .*: set runtime.kubeconfig"),
        ("", None, "There is no kubeconfig"),
        (CONTEXTS, None, "has no current context: set runtime.context. Choose from: prod, staging"),
        (CONTEXTS, "stagin", "has no context stagin: set runtime.context. Did you mean staging"),
        ("users:\n- token: hunter2: [\n", None, "is not valid YAML, at line 2"),
        ("- a list\n", None, "is not a kubeconfig"),
        ("contexts: [prod]\n", None, "each context should have a `name`"),
    ],
)
def test_a_bad_kubeconfig_is_named_before_the_run(tmp_path, text, context, complaint):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(UsageError, match=complaint) as raised:
        Kubernetes(Kubernetes.Config(kubeconfig=tmp_path / "config", context=context)).check()
    assert "hunter2" not in str(raised.value)


def test_the_first_of_several_kubeconfigs_chooses_the_context(tmp_path, monkeypatch):
    (tmp_path / "first").write_text("current-context: prod\r\n", "utf-8-sig")
    (tmp_path / "second").write_text(f"current-context: staging\n{CONTEXTS}", "utf-16")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/first:{tmp_path}/second")
    found = credentials.find(Kubernetes.Config())
    assert (found.context, found.namespace) == ("prod", "a")
    assert credentials.find(Kubernetes.Config(context="staging")).namespace == "default"


async def refusal(runtime, spec=None):
    with pytest.raises(SandboxError) as raised:
        await sandbox(runtime, spec).__aenter__()
    return raised.value


async def test_each_missing_right_is_named_and_stops_the_run(cluster, make):
    role = cluster.role | {"rules": [rule for rule in cluster.role["rules"] if rule["resources"] != ["pods/exec"]]}
    error = await refusal(make(cluster.namespace(role)))
    assert "the context test may not create pods/exec, get pods/exec. Have it given the Role" in str(error)
    assert error.fatal


async def test_a_namespace_that_does_not_exist_is_named_and_stops_the_run(cluster, space, make):
    administrator = json.loads((cluster.folder / "kubeconfig").read_text())["users"][0]["user"]
    error = await refusal(make(kubeconfig=space.kubeconfig(administrator), namespace="absent"))
    assert 'namespaces "absent" not found. Create it, or set runtime.namespace.' in str(error)
    assert error.fatal


async def test_a_wrong_address_token_or_plugin_is_named_and_stops_the_run(space, make):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"https://127.0.0.1:{unused.getsockname()[1]}"
        plugin = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-plugin"}}
        cases = {
            f"{nowhere}, does not answer": space.kubeconfig({"token": "hunter2"}, server=nowhere),
            "the cluster rejects the context test": space.kubeconfig({"token": "hunter2"}),
            "no-such-plugin": space.kubeconfig(plugin),
            "could not be loaded": space.kubeconfig({"token": "hunter2", "auth-provider": {"name": "oidc"}}),
            "certificate": space.kubeconfig({"token": "hunter2"}, **{"tls-server-name": "another.example"}),
        }
        errors = await asyncio.gather(*(refusal(make(kubeconfig=path)) for path in cases.values()))
    for complaint, error in zip(cases, errors, strict=True):
        assert (complaint in str(error), "hunter2" in str(error), error.fatal) == (True, False, True), error


async def test_an_image_that_cannot_be_pulled_or_a_mistyped_template_is_named(make):
    absent = "localhost:1/absent:1"  # the node's own loopback
    image, helper, template = await asyncio.gather(
        refusal(make(image=absent)), refusal(make(helper_image=absent)), refusal(make(pod={"spec": {"prioriti": 1}}))
    )
    assert f"the image {absent} cannot be pulled" in str(image)
    assert "runtime.pull_secrets" in str(image)
    assert "Check runtime.helper_image" in str(helper)
    assert 'unknown field "spec.prioriti"' in str(template)


@pytest.mark.slow
async def test_a_pull_secret_reaches_the_registry(cluster, space, make):
    logins = set()

    async def ask_for_a_login(reader, writer):
        with contextlib.closing(writer):
            logins.update(re.findall(rb"Authorization: Basic (\S+)", await reader.read(1 << 16)))
            writer.write(b'HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm="x"\r\nConnection: close\r\n\r\n')

    (listener := cluster.socket()).bind(("127.0.0.1", 0))
    registry = f"localhost:{listener.getsockname()[1]}"
    login = [f"--docker-server={registry}", "--docker-username=ada", "--docker-password=dummy"]
    space.kubectl("create", "secret", "docker-registry", "login", *login)
    async with await asyncio.start_server(ask_for_a_login, sock=listener):
        error = await refusal(make(image=f"{registry}/private:1", pull_secrets=["login"]))
    assert "401 Unauthorized" in str(error)
    assert logins == {base64.b64encode(b"ada:dummy")}


@pytest.mark.slow
async def test_a_credential_plugin_is_run_again_once_its_token_is_no_longer_valid(cluster, space, make, tmp_path):
    def issue(secret):
        """A token that lasts as long as this secret."""
        space.kubectl("create", "secret", "generic", secret)
        token = space.kubectl(
            "create", "token", "rollcage", "--bound-object-kind=Secret", f"--bound-object-name={secret}"
        )
        (tmp_path / "plugin.token").write_text(token.strip())

    (plugin := tmp_path / "plugin").write_text(PLUGIN)
    plugin.chmod(0o755)
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": str(plugin)}}
    issue("first")
    async with sandbox(runtime := make(kubeconfig=space.kubeconfig(user))) as box:
        assert (tmp_path / "plugin.runs").read_text() == "run\n"
        issue("second")
        space.kubectl("delete", "secret", "first")
        async with asyncio.timeout(60):
            while (tmp_path / "plugin.runs").read_text() == "run\n":  # the server remembers a token for a while
                assert await runtime.list(box.name) == [box.name]
                await asyncio.sleep(0.5)
        cluster.drop_connections()
        assert (await box.exec("echo still here")).stdout == "still here\n"


@pytest.mark.slow
def test_it_works_from_inside_a_pod_with_that_pods_service_account(cluster):
    space = cluster.namespace()
    settings = [f"--set=runtime.{key}={space.table[key]}" for key in ("image", "helper_image")]
    folders = {str(ROOT), sys.prefix, sys.base_prefix}  # which hold Rollcage and its Python
    runner = {
        "name": "runner",
        "image": space.table["image"],
        "command": [str(Path(sys.executable).with_name("rollcage")), "doctor", "--runtime=kubernetes", *settings],
        # This cluster has no kube-proxy to serve the usual address.
        "env": [
            {"name": "KUBERNETES_SERVICE_HOST", "value": cluster.node_address},
            {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": f"v{n}", "mountPath": path, "readOnly": True} for n, path in enumerate(folders)],
    }
    spec = {"serviceAccountName": "rollcage", "restartPolicy": "Never", "containers": [runner]}
    spec["volumes"] = [{"name": f"v{n}", "hostPath": {"path": path}} for n, path in enumerate(folders)]
    cluster.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "runner", "namespace": space.name}, "spec": spec}
    )
    cluster.until(lambda: space.pod("runner")["status"]["phase"] in ("Succeeded", "Failed"))
    assert space.pod("runner")["status"]["phase"] == "Succeeded", json.dumps(space.pod("runner")["status"])
    assert "exec" in [request.get("objectRef", {}).get("subresource") for request in space.requests()[0]]
