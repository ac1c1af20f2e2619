"""The real Compose program, on Docker and Podman."""

import asyncio
import json
import platform
import subprocess

import pytest

import rollcage as rc
from rollcage.errors import SandboxError, UsageError
from rollcage.testing import calls, sandbox
from rollcage.testing.placements import PlacementConformance, heists, thief
from rollcage.testing.toolsets import Safe
from rollcage_compose import project
from rollcage_mcp.parcel import parcel_of

BUSYBOX = "localhost/rollcage-busybox:test"
ASLEEP = {"image": BUSYBOX, "command": ["sleep", "600"]}
SHOP = f"""
services:
  main:
    environment: [HOST_SECRET, "PRICE=$$5"]
    depends_on: {{tools: {{condition: service_healthy}}}}
  tools:
    build: .
    container_name: shop
    ports: ["8080:80"]
    command: sh -c "sleep 1; echo open > /srv/index.html; httpd -f -h /srv"
    healthcheck: {{test: "test -e /srv/index.html", interval: 200ms, retries: 300}}
    networks: [default, back]
    volumes: ["stock:/srv"]
  db:
    image: {BUSYBOX}
    command: sh -c "echo rows > /tmp/index.html; httpd -f -p 8080 -h /tmp"
    user: nobody
    networks: [back]
networks: {{back: {{name: fixed}}}}
volumes: {{stock: {{name: fixed}}}}
"""
ENGINES = ["docker", "podman"]


@pytest.fixture
def engine(runtime_table, lacking, tmp_path):
    def engine(name):
        table = runtime_table(name)
        try:
            project.load(write(tmp_path / "trial", {}))
            kind = rc.find("kit", "python")
            for kit in (kind(kind.Config()), parcel_of(Safe).kit):
                asyncio.run(kit.pack(platform.machine().replace("arm64", "aarch64")))
        except (SandboxError, UsageError) as error:
            lacking(str(error))
        return table

    return engine


def write(folder, services, **more):
    folder.mkdir(exist_ok=True)
    (folder / "compose.yaml").write_text(json.dumps({"services": services, **more}))
    return folder / "compose.yaml"


def runtime_of(table):
    kind = rc.find("runtime", table["type"])
    return kind(kind.Config(**{key: value for key, value in table.items() if key != "type"}))


def left(name, label):
    listings = [["ps", "-a"], ["network", "ls"], ["volume", "ls"]]
    text = "".join(subprocess.check_output([name, *words], cwd="/", text=True) for words in listings)
    return [line for line in text.splitlines() if label in line]


@pytest.mark.parametrize("name", ENGINES)
def test_services_are_healthy_reachable_kept_apart_and_removed(engine, name, tmp_path, monkeypatch, caplog):
    async def fetch(box, host):
        script = f"import urllib.request as web; print(web.urlopen('http://{host}', timeout=3).read().decode(), end='')"
        return (
            await box.exec(["python3", "-c", script] if box.workdir == "/workspace" else f"wget -qO- {host}")
        ).stdout

    async def use():
        spec = rc.SandboxSpec(compose=tmp_path / "compose.yaml", network=["example.com"])
        async with sandbox(runtime_of(table), spec) as one, sandbox(runtime_of(table), spec) as two:
            tools, db = await one.service("tools"), await one.service("db")
            await tools.write("/srv/index.html", "changed")
            assert [await fetch(one, "tools"), await fetch(two, "tools"), await fetch(two, "shop")] == [
                "changed",
                "open\n",
                "open\n",
            ]
            assert [await fetch(tools, "db:8080"), await fetch(one, "db:8080")] == ["rows\n", ""]
            assert (await one.exec('echo "$PRICE$HOST_SECRET"')).stdout == "$5\n"
            assert [(await tools.read("/built")), (await db.exec("id -un")).stdout] == ["yes\n", "nobody\n"]
            [network] = json.loads(
                subprocess.check_output([name, "network", "inspect", f"{one.name}_default"], cwd="/")
            )
            assert network.get("Internal") or network["internal"]
            with pytest.raises(ValueError, match="no service named cache"):
                await one.service("cache")
            assert len(left(name, f"{one.name}_") + left(name, f"{one.name}-")) >= 6
        return one.name, two.name

    table = engine(name)
    monkeypatch.setenv("HOST_SECRET", "must not leak")
    (tmp_path / "compose.yaml").write_bytes(SHOP.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "Dockerfile").write_text(f"FROM {BUSYBOX}\nRUN echo yes > /built\n")
    assert [left(name, box) for box in asyncio.run(use())] == [[], []]
    assert "ports of tools are not published" in caplog.text


@pytest.mark.parametrize("name", ENGINES)
def test_a_service_that_is_never_healthy_is_a_sandbox_error(engine, evaluate, name, tmp_path):
    file = write(tmp_path, {"db": ASLEEP | {"healthcheck": {"test": "false", "interval": "200ms", "retries": 2}}})
    run = evaluate(heists(1, sandbox=rc.SandboxSpec(compose=file)), thief, {"runtime": engine(name)})
    assert (run.episodes[0].error.kind, "db-1 is unhealthy" in run.episodes[0].error.message) == ("sandbox", True)
    assert not run.calls


class TestService(PlacementConformance):
    @pytest.fixture
    def table(self):
        return {"service": "tools"}

    @pytest.fixture(params=["docker", pytest.param("podman", marks=pytest.mark.slow)])
    def settings(self, engine, request):
        return {"runtime": engine(request.param)}

    @pytest.fixture
    def spec(self, tmp_path):
        return rc.SandboxSpec(compose=write(tmp_path, {"tools": ASLEEP}))


def test_the_agent_cannot_see_the_tools_server(engine, evaluate, tmp_path):
    tasks = heists(1, sandbox=rc.SandboxSpec(compose=write(tmp_path, {"tools": ASLEEP})))
    script = [
        calls("bash", command="cat /proc/[0-9]*/comm; find / -xdev -name 'toolsets.py' ! -path '/.rollcage-kits/*'"),
        "",
    ]
    run = evaluate(tasks, script, {"runtime": engine("docker"), "tools.safe.service": "tools"}, harness="bash")
    seen = run.calls[1].messages[-1].text
    assert ("sleep" in seen, "toolsets.py" in seen) == (True, False)


@pytest.mark.parametrize(
    ("services", "settings", "complaint"),
    [
        ({"tools": ASLEEP}, {"tools.safe.service": "tool"}, "no service named tool. Did you mean tools"),
        (None, {"tools.safe.service": "tools"}, "the task has no Compose file"),
        ({}, {"runtime": {"type": "subprocess"}}, "subprocess cannot honour compose"),
        ({"db": {"imag": "x"}}, {}, r"compose\.yaml: .*imag"),
        ({"db": ASLEEP | {"privileged": True}}, {}, "db sets privileged"),
        ({"db": ASLEEP | {"network_mode": "host"}}, {}, "db sets network_mode to host"),
        ({"db": ASLEEP | {"volumes": ["..:/up"]}}, {}, "outside the file's own folder"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_run(engine, evaluate, tmp_path, services, settings, complaint):
    spec = rc.SandboxSpec(compose=None if services is None else write(tmp_path, services))
    with pytest.raises(UsageError, match=complaint):
        evaluate(heists(1, sandbox=spec), thief, {"runtime": engine("docker")} | settings, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
