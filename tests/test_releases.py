"""Each release's own examples, templates and stored files, taken from its commit, work on today's code."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rollcage.testing import ScriptedModel, calls

ROOT = Path(__file__).parents[1]
RELEASES = ["933b78b"]


def python(*words, cwd, path):
    env = os.environ | {"PYTHONPATH": str(path)}
    done = subprocess.run([sys.executable, *map(str, words)], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=RELEASES)
def release(request, lacking, tmp_path_factory):
    """The folder of its source."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        give_up = pytest.skip if (ROOT / ".git/shallow").exists() else lacking
        give_up(f"this needs a clone whose history has the commit {request.param}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def released_command(release, tmp_path):
    """Runs the release's own `rollcage`."""
    assert python("-c", "import rollcage; print(rollcage.__file__)", cwd=tmp_path, path=release / "core").startswith(
        str(release)
    )
    return lambda *words: python("-m", "rollcage", *words, cwd=tmp_path, path=release / "core")


def hexadecimal(call):
    return f"{int(call.prompt.split()[1]):x}"


def capital(call):
    rows = csv.DictReader((ROOT / "examples/capitals.csv").read_text().splitlines())
    return next(row["answer"] for row in rows if row["question"] == call.prompt)


def count(call):
    if call.turn == 1:
        return calls("bump", by=int(call.messages[-1].text))
    a, b = map(int, re.findall(r"\d+", call.prompt))
    return "Done." if call.turn else calls("add", a=a, b=b)


def halve(call):
    hints = [message.text.replace(".", "").split() for message in call.messages[1:] if message.role == "user"]
    low = max([int(words[2]) for words in hints if words[0] == "Higher"], default=0)
    high = min([int(words[2]) for words in hints if words[0] == "Lower"], default=21)
    return str((low + high) // 2)


def shop(call):
    quantity, item = re.search(r"Order (\d+) of the (\w+)", call.prompt).groups()
    if call.turn in (0, 4):
        return "Ordered." if call.turn else calls("read")
    role = {1: f'link "{item}"', 2: "textbox", 3: "button"}[call.turn]
    ref = re.search(rf"{role}.*\[ref=(\w+)\]", call.messages[-1].text)[1]
    return calls("type", ref=ref, text=quantity) if role == "textbox" else calls("click", ref=ref)


SORT = [calls("bash", command="sort -n numbers.txt > sorted.txt"), "Done."]
SOLVERS = {
    "capitals.csv": (capital, {}),
    "counter.py": (count, {}),
    "guess.py": (halve, {}),
    "hexadecimal.py": (hexadecimal, {}),
    "shell.py": (SORT, {"harness": "bash", "runtime": "subprocess"}),
    "shop.py": (shop, {}),
    "train.py": (lambda call: call.prompt.split()[-1], {}),
}


@pytest.mark.confined
@pytest.mark.parametrize("name", SOLVERS)
def test_an_example_rewards_the_right_answer_and_no_other(release, name, evaluate, lacking):
    assert {path.name for path in (release / "examples").glob("*.*")} <= SOLVERS.keys()
    if name == "shop.py" and not shutil.which("chromium"):
        lacking("chromium is not installed")
    solver, options = SOLVERS[name]
    right, wrong = (evaluate(release / "examples" / name, script, n=1, **options) for script in (solver, "?"))
    assert (right.summary.mean_reward, wrong.summary.mean_reward) == (1, 0)


@pytest.mark.parametrize("kind", ["runtime", "harness", "dialect", "placement", "taskset"])
def test_a_plugin_from_its_template_passes_its_own_tests(released_command, kind, tmp_path):
    distribution = json.loads(released_command("new", kind, "mine", "--json"))["distribution"]
    module, source = distribution.replace("-", "_"), tmp_path / "mine/src"
    # What an installer would write, so that the plugin is found with no package index.
    (record := source / f"{module}-0.1.0.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 0.1.0\n")
    (record / "entry_points.txt").write_text(f"[rollcage]\n{module} = {module}\n")
    printed = python("-m", "pytest", "-q", cwd=tmp_path / "mine", path=source)
    assert int(re.search(r"(\d+) passed", printed)[1]) >= 4


def test_a_run_that_it_plays_is_read_and_grown(release, released_command, cli, tmp_path):
    with ScriptedModel(count) as model:
        flags = ["-m", "scripted", "--base-url", model.url, "-n", 3, "-o", "run", "--json"]
        theirs = json.loads(released_command("eval", release / "examples/counter.py", *flags))
        ours = cli("report", "run", "--json").json
        assert [(summary["scored"], summary["mean_reward"]) for summary in (theirs, ours)] == [(3, 1)] * 2
        grown = cli("resume", "run", "-n", 5, "--json").json
    assert (grown["scored"], grown["mean_reward"], len(model.calls)) == (5, 1, 5 * 3)


def test_its_stored_samples_are_still_the_fixtures_that_other_tests_open(release):
    samples = [*release.glob("core/tests/format-*/**/*.*"), *release.glob("plugins/train/tests/buffer-*.json")]
    assert len(samples) >= 5
    for path in samples:
        assert (ROOT / path.relative_to(release)).read_bytes() == path.read_bytes()
