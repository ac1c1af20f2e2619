"""Installing from a git URL, outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from rollcage.testing import ScriptedModel

ROOT = Path(__file__).parents[1]


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit(folder):
    run("git", "add", "-A", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "-qm", "test", cwd=folder)


def test_the_git_url_runs_the_first_example_and_installs_plugins_from_its_own_commit(tmp_path, lacking):
    source, pip, rollcage = tmp_path / "source", tmp_path / "venv/bin/pip", tmp_path / "venv/bin/rollcage"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs"))
    run("git", "init", "-q", cwd=source)
    commit(source)
    fetch = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--retries=1", "--timeout=20", "pluggy"]
    if subprocess.call([sys.executable, "-m", "venv", tmp_path / "venv"]) or subprocess.call(fetch, cwd=tmp_path):
        lacking("this needs ensurepip and a package index")
    run(pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", f"git+{source.as_uri()}", cwd=tmp_path)

    shutil.copy(ROOT / "examples/hexadecimal.py", tmp_path)
    with ScriptedModel(
        lambda call: f"{int(call.prompt.split()[1]):X}"
    ) as model:  # in capitals, which is wrong from 10 to 15
        flags = ["-m", "scripted", "--base-url", model.url, "--set", "taskset.n=20", "--json"]
        result = json.loads(run(rollcage, "eval", "hexadecimal.py", *flags, cwd=tmp_path))
    assert (result["scored"], result["mean_reward"]) == (20, 0.7)

    refused = subprocess.run([rollcage, "eval", "gsm8k", "-m", "local"], capture_output=True, text=True, cwd=tmp_path)
    assert (refused.returncode, "rollcage plugins install benchmarks" in refused.stderr) == (2, True)
    shutil.rmtree(source / "plugins/benchmarks")
    commit(source)  # the source has moved on, and the plugin must still come from the installed commit
    run(rollcage, "plugins", "install", "benchmarks", cwd=tmp_path)
    backends = json.loads(run(rollcage, "plugins", "--json", cwd=tmp_path))["backends"]
    assert [row["error"] for row in backends if row["name"] == "gsm8k"] == [None]
