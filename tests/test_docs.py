"""The manual's examples run, with a scripted model in place of the one that they name.

The links within `docs` are checked by MkDocs, in scripts/lint.
"""

import argparse
import ast
import csv
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import rollcage as rc
from rollcage import hosting
from rollcage.cli.main import main
from rollcage.config.backends import Backends, parse
from rollcage.contracts import Env
from rollcage.testing import ScriptedModel

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
PAGES = [*ROOT.glob("*.md"), *(page for page in sorted(ROOT.glob("docs/*.md")) if page not in GUIDES)]

# These wait for ever, or need the network, a GPU or files of the reader's. Their arguments are still checked.
CANNOT_RUN = re.compile(
    r"^rollcage (serve|view)|path/to|hf:|inspect:|gsm8k|humaneval|tasks\.jsonl|--format tokens|-tokens"
    r"|harbor:|swebench:|--format swebench|nemo-gym:|openenv:|verifiers:"
)
# The tests of these engines, agents and plugins run them for real. Here the config and the tasks are checked.
DRY_RUN = re.compile(r"plugins install|--runtime|--harness (?!bash)|shop\.py|reasoning-gym|agents\.judge")
ONLY_IMPORTS = re.compile(r"InProcess|GRPOTrainer")


def blocks(language, holding=""):
    fence = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    pages = [page for page in PAGES if page.name != "runtime-tutorial.md"]  # which has a test of its own
    wanted = re.compile(holding, re.MULTILINE).search
    found = {page.name: list(filter(wanted, fence.findall(page.read_text()))) for page in pages}
    return [pytest.param(each, id=name) for name, each in found.items() if each]


def check_arguments(name, *words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    rc.find("command", name)().configure(parser)
    parser.parse_intermixed_args(words)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """In a folder with what the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/hexadecimal.py", "tasks.py")
    Path("quiz.csv").write_text("question,answer,level\nOne and one?,2,easy\nSeven times six?,42,hard\n")
    with ScriptedModel("2") as model:
        for name in ("NAME", "OTHER", "A", "B"):
            rc.evaluate("quiz.csv", "scripted", base_url=model.url, output=f"runs/{name}")
        yield model


@pytest.mark.parametrize("scripts", blocks("sh", r"^(rollcage|scripts/run) "))
def test_each_command_in_the_docs_is_valid(scripts, model, capsys):
    text = "".join(scripts).replace("\\\n", "").replace("scripts/run ", "rollcage ")
    for line in re.findall(r"^rollcage (.*)", text, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        check_arguments(name, *words)
        if CANNOT_RUN.search(line := f"rollcage {line}"):
            continue
        if "reasoning-gym:" in line:
            pytest.importorskip("reasoning_gym")
        if DRY_RUN.search(line):
            words += ["--dry-run"]
        elif name in ("eval", "check"):
            words += ["--runtime=subprocess", *([] if "-n" in words else ["-n1"])]
            words += [f"--base-url={model.url}"] if name == "eval" else []
        status, printed = main([name, *words]), capsys.readouterr()
        assert status == 0, f"{line}\n{printed.out}{printed.err}"


@pytest.mark.parametrize("sources", blocks("python"))
def test_the_python_in_the_docs_is_valid(sources, model, monkeypatch, tmp_path):
    def evaluate(*arguments, _real=rc.evaluate, **options):
        return _real(*arguments, **{"base_url": model.url} | options)

    monkeypatch.setattr(rc, "evaluate", evaluate)
    names = runpy.run_path("tasks.py") | {"__name__": __name__, "Path": Path, "pytest": pytest, "Env": Env}
    for source in sources:
        tree = ast.parse(source)
        if ONLY_IMPORTS.search(source):
            pytest.importorskip("trl")
            tree.body = [node for node in tree.body if ast.unparse(node).startswith("from rollcage")]
        exec(compile(tree, "the manual", "exec"), names)
    for name, function in names.items():
        if name.startswith("test_") and inspect.isfunction(function):
            function(tmp_path / name)


@pytest.mark.parametrize("configs", blocks("toml"))
def test_each_config_in_the_docs_is_valid(configs, request):
    for config in configs:
        tables = tomllib.loads(config)
        if tables.pop("sweep", None):
            request.getfixturevalue("model")
            Path("sweep.toml").write_text(config)
            assert main(["sweep", "--config", "sweep.toml", "--dry-run"]) == 0
        Backends.of(parse({"model": {"name": "openai/gpt-5"}} | tables))
        if "mix" in tables:
            request.getfixturevalue("model")
            assert hosting.mix_of(tables).keys() == tables["mix"].keys()
        if "executor" in tables:
            hosting.executor_of(tables)


BLOCK = re.compile(r"(?:Save\sthis\sas\s`([^`]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What tests/installed covers, or the tests of the viewer, the server and `doctor`.
TESTED_ELSEWHERE = re.compile(r"venv|path/to|^rollcage (view|serve|doctor -m)|--server")
NEEDS_REAL_TOKENS = re.compile(r"--format tokens|^python examples/train")
# A benchmark that needs no download and an agent that needs none, so that the commands around them still run.
SMALLER = {"harbor:terminal-bench@2.0": "examples/shell.py", "claude-code": "bash", "pi": "bash"}


def like_the_local_model(call):
    """Gives the replies that the tutorial describes."""
    question = call.messages[0].text
    with (ROOT / "examples/capitals.csv").open() as file:
        capitals = dict(csv.reader(file))
    if question in capitals:
        return (
            f"{question.removeprefix('What is the ').replace('capital', 'The capital')[:-1]} is {capitals[question]}."
        )
    if "is_odd" in question:
        return "```python\ndef is_odd(n):\n    if n % 2 == 0:\n        return True\n    else:\n        return False"
    return "```python\nadd = lambda a, b: a + b\nlast = lambda items: items[-1]"


class Reader:
    """Types a guide's commands. With `real`, the model `local` is the real one. Any other is always scripted."""

    def __init__(self, cli, request, url, real):
        self.cli, self.request, self.url, self.real = cli, request, url, real
        self.site = cli.folder / "site"

    def type(self, line):
        """Returns what the command printed, or None if it is not run here."""
        program, *words = shlex.split(line, comments=True)
        if TESTED_ELSEWHERE.search(line) or (NEEDS_REAL_TOKENS.search(line) and not self.real):
            if program == "rollcage":
                check_arguments(*words)
            return None
        if program == "rollcage":
            done = self.cli(*self.adapted(words), env={"PYTHONPATH": str(self.site)}, stdin=subprocess.DEVNULL)
            assert done.returncode == 0, f"{line}\n{done.out}{done.err}"
            return done.out
        if program == "pip":  # into a folder, which leaves the tests' own environment as it is
            words = ["-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", self.site, words[-1]]
        else:
            pytest.importorskip("trl")
        done = subprocess.run(
            [sys.executable, *words], cwd=self.cli.folder, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def adapted(self, words):
        if "install" in words or "cluster.toml" in words:
            words = [*words, "--dry-run"]
        else:
            words = [SMALLER.get(word, word) for word in words]
        if "humaneval" in words:
            path = self.request.getfixturevalue("public_data") / "humaneval/HumanEval.jsonl.gz"
            words += ["--set", f"taskset.path={path}"]
        if "-m" in words and not (self.real and "local" in words):
            words[words.index("-m") + 1] = "scripted"
            words += ["--base-url", self.url, "--set", "model.price={input=1, output=1}"]
        return words


def lines_of(text, figures):
    text = text if figures else re.sub(r"\d\.\d{3}", "FIGURE", text)
    return {" ".join(line.split()) for line in text.splitlines()}


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["scripted", "local"])
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_each_guide_prints_what_it_shows(page, real, cli, request, runtime_table):
    runtime_table("bubblewrap")
    shutil.copytree(ROOT / "examples", cli.folder / "examples")
    steps = BLOCK.findall(page.read_text())
    assert steps[-1][1] == "text", "a guide ends in a command and its output"
    with ScriptedModel(like_the_local_model) as model:
        reader = Reader(cli, request, model.url, real)
        for path, language, text in steps:
            if path:
                (cli.folder / path).parent.mkdir(parents=True, exist_ok=True)
                (cli.folder / path).write_text(text)
            elif language == "sh":
                for line in text.replace("\\\n", "").splitlines():
                    printed = reader.type(line)
            else:
                assert language == "text", "code that is never saved would never be run"
                # Forks and training sample at random, and the script imitates the model only for the tutorial.
                figures = not re.search(r"^rollcage fork|^python ", line) and (real or page.stem == "tutorial")
                assert printed is None or lines_of(text, figures) <= lines_of(printed, figures), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda page: page.name)
def test_each_link_outside_the_site_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_home_page_leads_to_every_page():
    """On GitHub, which does not show the site's navigation."""
    docs = ROOT / "docs"
    pages = {str(page.relative_to(docs)) for page in docs.glob("**/*.md")} - {"index.md"}
    assert [page for page in sorted(pages) if f"({page})" not in (docs / "index.md").read_text()] == []
