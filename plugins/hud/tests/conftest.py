import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

COUNTER = Path(__file__).with_name("counter.py")


@pytest.fixture
def counter():
    """The entry of `mcp_config` that starts the counter with these flags."""
    return lambda *flags: {"command": sys.executable, "args": ["-IS", str(COUNTER), *flags]}


@pytest.fixture
def url():
    with subprocess.Popen([sys.executable, "-IS", COUNTER, "--http"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        finally:
            server.kill()


@pytest.fixture
def row(counter):
    def row(server=None, **fields):
        servers = {"counter": server or counter()}
        return {"prompt": "Count.", "mcp_config": servers, "evaluate_tool": {"evaluate": {"target": 2}}, **fields}

    return row


@pytest.fixture
def saved(tmp_path):
    """A file with a line for each row, or each string."""
    numbers = count()

    def saved(*rows):
        path = tmp_path / f"tasks-{next(numbers)}.jsonl"
        path.write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows))
        return path

    return saved


@pytest.fixture
def play(evaluate, saved):
    def play(rows, script="Done.", settings=None, **options):
        run = evaluate(saved(*rows), script, {"taskset.trust": True, **(settings or {})}, **options)
        run.by_id = {episode.task_key: episode for episode in run.episodes}
        return run

    return play
