"""Each plugin, with nothing but what it declares: from wheels with dependencies at their floors, and from git."""

import json
import runpy
import shutil
import sys
from importlib.util import find_spec

import pytest

from rollcage.plugins.catalog import PLUGINS

from .outside import PINS, ROOT, Site, family, repository, run

QUICK = {("viewer", "git")}
CLOUDS = ("e2b", "modal", "prime")
# The runtime that a job runs on. Another plugin's is installed only once this one has loaded without it.
RUNTIMES = {
    **{name: name for name in ("apptainer", "bubblewrap", "docker", "kubernetes", "podman")},
    **dict.fromkeys(("claude-code", "codex", "kits", "openclaw", "pi"), "bubblewrap"),
    **dict.fromkeys(("compose", "harbor"), "docker"),
}
FILES = {
    **{path.name: path for path in ROOT.glob("examples/*.py")},
    "jobs.py": ROOT / "tests/installed/jobs.py",
    "compose.yaml": ROOT / "tests/compose.yaml",
    "mcp_counter.py": ROOT / "plugins/hud/tests/counter.py",
    "small_agent.py": ROOT / "plugins-harnesses/acp/tests/small_agent.py",
}
WITH_A_STAND_IN = """
import importlib, os, pathlib, subprocess, sys
sys.path.insert(0, sys.argv[1])
with importlib.import_module(f"cloud.{sys.argv[2]}").StandIn(pathlib.Path.cwd()).serving() as stand_in:
    sys.exit(subprocess.call(sys.argv[3:], env=os.environ | stand_in.environment()))
"""


@pytest.fixture(scope="session")
def floors(index, tmp_path_factory):
    path = tmp_path_factory.mktemp("floors") / "constraints.txt"
    path.write_text(run(sys.executable, "scripts/floors.py", cwd=ROOT))
    return path


@pytest.fixture(scope="session")
def git(index, tmp_path_factory):
    return f"git+{repository(tmp_path_factory.mktemp('git') / 'source').as_uri()}"


@pytest.fixture
def table(plugin, runtime_table, lacking):
    if plugin == "browser" and not shutil.which("chromium"):
        lacking("chromium is not installed")
    if plugin == "trl" and not find_spec("torch"):
        lacking("torch is large, so it is installed only where `scripts/setup full` has done so already")
    if plugin in CLOUDS and (reason := runpy.run_path(ROOT / "tests/cloud/boxes.py")["unavailable"]()):
        lacking(reason)
    return runtime_table(RUNTIMES[plugin]) if plugin in RUNTIMES else {"type": plugin} if plugin in CLOUDS else {}


@pytest.mark.parametrize(
    ("plugin", "source"),
    [
        pytest.param(plugin, source, marks=() if (plugin, source) in QUICK else pytest.mark.slow)
        for plugin in PLUGINS
        for source in ("wheels", "git")
    ],
)
def test_it_loads_and_does_its_job(plugin, source, table, wheel, request, tmp_path):
    runtime = table.get("type", plugin)
    if source == "git":
        core = request.getfixturevalue("git")
    else:
        core = {name: wheel(name) for name in family(plugin) | family(runtime)}["rollcage"]
    if plugin == "trl":  # only pip's settings can name a build of torch that is not gigabytes of CUDA
        site = Site(tmp_path, core, "pip")
        site("pip", "install", "torch==2.13.0")
    else:
        at_floors = source == "wheels" and plugin != "inspect"  # which needs more than the core's floors
        site = Site(tmp_path, core, constraints=request.getfixturevalue("floors") if at_floors else PINS)
    for name, path in FILES.items():
        shutil.copy(path, tmp_path / name)
    confined = [sys.executable, ROOT / "scripts/confine.py"]
    job = [site.bin / "python", "-I", "jobs.py", plugin]

    site("rollcage", "plugins", "install", plugin)
    present = [path.name.partition("-")[0] for path in tmp_path.glob("venv/lib/*/site-packages/rollcage*.dist-info")]
    assert {name.replace("_", "-") for name in present} == family(plugin)
    run(*confined, *job, "load", cwd=tmp_path)

    if runtime != plugin:
        site("rollcage", "plugins", "install", runtime)
    if plugin in CLOUDS:
        confined += [sys.executable, "-c", WITH_A_STAND_IN, ROOT / "tests", plugin]
    elif plugin in (*RUNTIMES, "local-model"):  # these need an engine or a download, and agents stay in their boxes
        confined = []
    run(*confined, *job, "work", json.dumps(table), cwd=tmp_path)
