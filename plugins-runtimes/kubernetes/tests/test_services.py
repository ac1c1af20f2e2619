"""Compose services as containers of the pod."""

import asyncio
import json
import shutil

import pytest

from rollcage.errors import SandboxError, UsageError
from rollcage.testing import sandbox
from rollcage_kubernetes.runtime import Kubernetes

pytestmark = pytest.mark.confined

BUSYBOX, PYTHON = "localhost/rollcage-busybox:test", "localhost/rollcage-python:test"
PROJECT = f"""
services:
  main:
    image: {PYTHON}
    working_dir: /srv
    environment: {{PRICE: "$$5 $$(PATH) $$$$"}}
    depends_on: {{web: {{condition: service_healthy}}}}
    volumes: ["shared:/var/lib/dpkg"]
  prepare:
    image: {PYTHON}
    command: [sh, -c, 'echo "$$(cat /greeting) $$WHO" > /var/lib/dpkg/index.html']
    environment: {{WHO: world}}
    volumes: ["shared:/var/lib/dpkg", "./greeting.txt:/greeting:ro"]
  web:
    image: {BUSYBOX}
    user: "65534"
    working_dir: /site
    command: [sh, -c, "sleep 2; httpd -f -p 8080; exit 3"]
    networks: {{default: {{aliases: [shop.test]}}}}
    healthcheck: {{test: "wget -qO- http://localhost:8080", interval: 1s, retries: 60}}
    depends_on: {{prepare: {{condition: service_completed_successfully}}}}
    volumes: ["shared:/site:ro"]
    mem_limit: 200m
volumes: {{shared: {{}}}}
"""
FETCH = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode(), end='')"


async def test_services_start_in_order_keep_their_names_and_files_and_end_the_sandbox_if_they_end(
    cluster, make, compose, packed_kits, tmp_path
):
    (tmp_path / "greeting.txt").write_text("hello")
    async with sandbox(make(), compose(PROJECT)) as box:
        for host in ("web", "shop.test"):
            assert (await box.exec(["python3", "-c", FETCH, f"http://{host}:8080"])).stdout == "hello world\n"
        assert (await box.exec('pwd; echo "$PRICE"')).stdout == "/srv\n$5 $(PATH) $$\n"
        assert await box.read("/var/lib/dpkg/status")  # the volume began with the image's files
        web = await box.service("web")
        cluster.drop_connections()
        assert (await web.exec("id -u; pwd; cat index.html")).stdout == "65534\n/site\nhello world\n"
        assert (await web.exec("wc -l < /proc/net/route")).stdout in ("0\n", "1\n")
        await web.spawn("killall httpd")
        with pytest.raises(SandboxError, match="its container web ended with status 3"):
            async with asyncio.timeout(120):
                await box.exec("while sleep 0.2; do echo; done")


@pytest.mark.slow
async def test_a_service_that_fails_to_start_is_named_with_its_log(make, compose, packed_kits):
    db = {"image": BUSYBOX, "command": ["sh", "-c", "echo no such table; exit 4"], "healthcheck": {"test": "false"}}
    with pytest.raises(SandboxError, match="its container db ended with status 4: no such table"):
        await sandbox(make(), compose(json.dumps({"services": {"db": db}}))).__aenter__()


@pytest.mark.parametrize(
    ("services", "complaint"),
    [
        ({"db": {"build": "."}}, "db is built, and a cluster builds nothing"),
        ({"db": {"networks": ["back"]}}, "db and main share no network"),
        ({"db": {"network_mode": "none"}}, "db sets network_mode"),
        ({"db": {"cap_add": ["NET_ADMIN"]}}, "db sets cap_add"),
        ({"db": {"user": "postgres"}}, "needs a user's number"),
        ({"db": {"depends_on": ["main"]}}, "depends on main"),
        ({"db": {"deploy": {"replicas": 2}}}, "more under deploy"),
        ({"my_db": {}}, "the name my_db may have only"),
        ({"a": {"expose": [80]}, "b": {"expose": [80]}}, "a and b both expose the port 80"),
        ({"a": {"depends_on": {"b": {"condition": "service_healthy"}}}, "b": {}}, "b needs a healthcheck"),
    ],
)
def test_a_file_that_would_mean_something_else_in_a_pod_is_refused(compose, lacking, services, complaint):
    if not shutil.which("docker-compose"):
        lacking("Compose is not installed")
    file = {"services": {name: {"image": "any"} | own for name, own in services.items()}, "networks": {"back": {}}}
    with pytest.raises(UsageError, match=f"cannot run on Kubernetes: .*{complaint}"):
        Kubernetes(Kubernetes.Config()).admit(compose(json.dumps(file)))
