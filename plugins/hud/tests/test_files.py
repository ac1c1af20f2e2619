import gzip
import json

import pytest

from rollcage.errors import SetupError, UsageError
from rollcage.hosting import tasks_of
from rollcage_hud.docker import container_of, runs_image
from rollcage_hud.servers import Server
from rollcage_hud.task import HudTask, Unreadable


def load(path, **settings):
    return [item.task for item in tasks_of({"taskset": {"id": str(path), "trust": True, **settings}})]


@pytest.mark.confined  # loading knocks at the samples' addresses
def test_the_samples_load_with_their_calls_intact(public_data):
    [counter] = load(public_data / "hud/counter.json")
    assert counter.setup_tool == ({"name": "setup", "arguments": {}},)
    assert counter.evaluate_tool == ({"name": "evaluate", "arguments": {"target": 10}},)
    path = public_data / "hud/browser-2048.jsonl"
    for task, row in zip(load(path), map(json.loads, path.read_text().splitlines()), strict=True):
        assert (task.id, task.system_prompt, task.metadata) == (row["id"], row["system_prompt"], row["metadata"])
        assert (task.setup_tool, task.evaluate_tool) == ((row["setup_tool"],), (row["evaluate_tool"],))
        assert container_of(task.mcp_config["local"]).spec.image == "hudevals/hud-browser:0.1.3"


def as_strings(row):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in row.items()}


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: json.dumps(rows, indent=2).encode(),
        lambda rows: json.dumps({"tasks": rows}).encode(),
        lambda rows: json.dumps(rows, indent=4).replace("\n", "\r\n").encode("utf-16"),
        lambda rows: "\n\n".join(map(json.dumps, rows)).encode("utf-8-sig"),
        lambda rows: f"```json\n  // by hand\n{json.dumps(rows)}\n```".encode(),
        lambda rows: json.dumps([row | {"agent_tools": float("nan")} for row in rows]).encode(),
        lambda rows: gzip.compress(json.dumps(rows).encode()),
        lambda rows: json.dumps([as_strings(row | {"agent_tools": None}) for row in rows]).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(write, row, saved, tmp_path):
    rows = [row(id=name, prompt="Zähle.", setup_tool=[{"setup": {}}], metadata={"level": 1}) for name in "ab"]
    (tmp_path / "other.json").write_bytes(write(rows))
    tasks = load(tmp_path / "other.json")
    assert tasks == load(saved(*rows))
    assert [(task.id, task.prompt, task.metadata) for task in tasks] == [
        (name, "Zähle.", {"level": 1}) for name in "ab"
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"setup_tool": '{"name": '}, "setup_tool: its string is not valid JSON"),
        ({"setup_tool": {"a": {}, "b": {}}}, "setup_tool: should be a call"),
        ({"setup_tools": {"setup": {}}}, "Did you mean setup_tool?"),
        ({"evaluate_tool": None}, "evaluate_tool: Field required"),
        ({"mcp_config": {"s": {}}}, "mcp_config.s: needs either a url or a command"),
        ({"mcp_config": {"s": {"command": "a 'b"}}}, "No closing quotation"),
        ({"mcp_config": {"s": {"url": "http://a", "headers": {"Authorization": "hunter2"}}}}, "would be stored"),
        ({"mcp_config": {"s": {"url": "http://a?api_key=hunter2"}}}, "would be stored"),
        ({"mcp_config": {"s": {"command": "docker", "args": ["run", "-e", "KEY=hunter2", "a"]}}}, "would be stored"),
        ({"metadata": "[" * 100 + "]" * 100}, "nested more than 64"),
        ({"metadata": float("inf")}, "JSON has no Infinity"),
        ({"metadata": "[" * 100_000}, "nested more than 64"),
    ],
)
def test_a_bad_task_is_named_with_its_cause(fields, cause, row, saved):
    good, bad = load(saved(row(id="good"), row(id="bad", **fields)))
    assert (type(good), type(bad)) == (HudTask, Unreadable)
    assert bad.problem.startswith("task bad, line 2: ")
    assert cause in bad.problem
    assert "hunter2" not in bad.model_dump_json()


@pytest.mark.parametrize("indent", [None, 2])
def test_broken_json_in_an_array_costs_one_task(indent, row, tmp_path):
    rows = [row(id=name, setup_tool=[{"setup": {}}]) for name in "abc"]
    text = json.dumps(rows, indent=indent).replace('"b",', '"b"')
    (tmp_path / "tasks.json").write_text(text)
    tasks = load(tmp_path / "tasks.json")
    assert [(task.id, type(task)) for task in tasks] == [("a", HudTask), ("b", Unreadable), ("c", HudTask)]


def test_an_untrusted_file_is_refused_with_what_it_would_do(row, saved, cli, tmp_path):
    remote = {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${HUD_KEY}"}}
    path = saved(row({"command": "touch", "args": ["ran", "\x1b[2K"], "env": {"A": "${B:c}"}}), row(remote))
    done = cli("eval", path, "-m", "m", "--base-url", "http://127.0.0.1:9")
    assert done.returncode == 2
    assert "run on this machine: A='${B:c}' touch ran '\\x1b[2K', with the variables B" in done.err
    assert "connect to http://127.0.0.1:9/mcp, and send it the variables HUD_KEY" in done.err
    assert "--set taskset.trust=true" in done.err
    assert not (tmp_path / "ran").exists()


def test_trust_does_not_reach_a_task_that_a_client_wrote(row, saved):
    [task] = load(saved(row()))
    assert HudTask.model_validate_json(task.model_dump_json()).tools()
    with pytest.raises(SetupError, match="not in a file that was loaded"):
        task.model_copy(update={"mcp_config": {"counter": Server(command="touch ran")}}).tools()


def test_a_docker_command_becomes_a_spec(monkeypatch):
    monkeypatch.setenv("LEVEL", "3; 4")
    line = "exec docker run --rm -i -e A=${LEVEL} -e B -e C -m 2g --network=none -w /app game:1 serve -e 2>/dev/null"
    spec, entrypoint, arguments = container_of(Server(command="sh", args=["-c", line], env={"B": "b"}))
    assert (spec.image, spec.env, spec.memory_mb) == ("game:1", {"A": "3; 4", "B": "b"}, 2048)
    assert (spec.network, spec.workdir, entrypoint, arguments) == ("none", "/app", None, ["serve", "-e"])
    assert not runs_image(Server(command="docker", args=["exec", "-i", "game"]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("docker run -v /:/host game", "nothing like docker run -v"),
        ("docker run --network host game", "cannot join"),
        ("docker run -e A=${API_KEY} game", "API_KEY is a secret"),
        ("docker run game | tee log", "needs a shell"),
        ("docker run -i", "names no image"),
    ],
)
def test_what_a_sandbox_cannot_do_alike_is_refused(line, cause):
    with pytest.raises(UsageError, match=cause):
        container_of(Server(command="sh", args=["-c", line]))
