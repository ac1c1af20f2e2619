"""The cluster of `.ci/cluster`, for tests and benchmarks. They use no other, and no kubeconfig but those made here."""

import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import yaml

MANUAL = Path(__file__).parents[3] / "docs/kubernetes.md"
ROLE = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
IMAGES = {"image": "localhost/rollcage-python:test", "helper_image": "localhost/rollcage-busybox:test"}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not so within {seconds} s"
        time.sleep(0.2)
    return result


class Cluster:
    """The cluster, with a port on this process's loopback that leads to its API server, as a load balancer would."""

    node_address = "10.77.0.1"
    role = ROLE
    until = staticmethod(until)

    def __init__(self, scratch):
        self.folder, self.scratch = Path(os.environ["ROLLCAGE_TEST_CLUSTER"]), scratch
        self.is_reachable = True
        self._inside = ThreadPoolExecutor(1, initializer=self._join_network)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._sockets = set()
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()
        self._inside.shutdown()

    @cached_property
    def usual(self):
        return self.namespace()

    def namespace(self, role=ROLE, **labels):
        return Namespace(self, role, labels)

    def kubectl(self, *words, stdin=None):
        """As the administrator."""
        done = subprocess.run([self.folder / "kubectl", *words], input=stdin, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    def apply(self, *objects):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "--validate=false", "-f-", stdin=listed)

    def socket(self):
        """One in the node's network."""
        return self._inside.submit(socket.socket).result()

    def drop_connections(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def unreachable(self):
        """For this process's clients alone."""
        self.is_reachable = False
        self.drop_connections()
        try:
            yield
        finally:
            self.is_reachable = True

    def restart_api_server(self):
        """Kill it, and return once its successor is ready."""
        pid = (self.folder / "apiserver.pid").read_text()
        os.kill(int(pid), signal.SIGKILL)
        until(lambda: (self.folder / "apiserver.pid").read_text() not in (pid, ""))
        probe = [self.folder / "kubectl", "get", "--raw", "/readyz"]
        until(lambda: not subprocess.run(probe, capture_output=True).returncode)

    def _join_network(self):
        with (self.folder / "network").open() as file:
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=[self._listener.accept()[0]], daemon=True).start()

    def _forward(self, client):
        def pump(source, target):
            with suppress(OSError):
                while data := source.recv(1 << 20):
                    target.sendall(data)
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

        with client, suppress(OSError, RuntimeError), self.socket() as server:
            self._sockets |= {client, server}
            try:
                if self.is_reachable:
                    server.connect(("127.0.0.1", 6443))
                    for each in (client, server):
                        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    (back := threading.Thread(target=pump, args=(server, client), daemon=True)).start()
                    pump(client, server)
                    back.join()
            finally:
                self._sockets -= {client, server}


class Namespace:
    """A new namespace, and a kubeconfig for an account that has a Role there: by default the one in the manual."""

    def __init__(self, cluster, role, labels):
        self.cluster, self.name = cluster, f"test-{os.urandom(4).hex()}"
        own = {"metadata": {"name": "rollcage", "namespace": self.name}}
        binding = {
            "roleRef": {"kind": "Role", "name": "rollcage"},
            "subjects": [{"kind": "ServiceAccount", **own["metadata"]}],
        }
        cluster.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", **own},
            role | own,
            role | own | {"kind": "RoleBinding", "rules": None} | binding,
        )
        until(lambda: "default" in self.kubectl("get", "serviceaccounts"))
        self.token = self.kubectl("create", "token", "rollcage", "--duration=24h").strip()
        self.table = {"type": "kubernetes", "kubeconfig": str(self.kubeconfig({"token": self.token})), **IMAGES}

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("--namespace", self.name, *words, **options)

    def kubeconfig(self, user, **server):
        server = {"server": self.cluster.url, "certificate-authority": str(self.cluster.folder / "ca.crt")} | server
        content = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": self.name}}],
        }
        (path := self.cluster.scratch / os.urandom(4).hex()).write_text(yaml.safe_dump(content))
        return path

    def names(self, kind="pods"):
        return [line.partition("/")[2] for line in self.kubectl("get", kind, "--output=name").split()]

    def pod(self, name):
        return json.loads(self.kubectl("get", "pod", name, "--output=json"))

    def requests(self):
        """From the API server's audit log: those by this account, and those by the cluster itself in this namespace."""
        lines = (self.cluster.folder / "audit.jsonl").read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if self.name in line]
        ours = [entry for entry in entries if self.name in entry["user"]["username"]]
        return ours, [each for each in entries if not re.match("rollcage|kubectl", each.get("userAgent", ""))]
