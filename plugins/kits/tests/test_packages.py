"""Real packages from npm and PyPI, named in the config of a harness."""

import asyncio
import platform

import pytest

import rollcage as rc
from rollcage.errors import SandboxError, UsageError
from rollcage_kits.packages import PackagesKit

PACKAGES = {"npm": {"semver": "7.7.2"}, "pypi": ["tabulate==0.9.0", "ruff==0.12.0"]}  # ruff's command is no script
AGENT = """
import json, os, sys, urllib.request
import tabulate

body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read() + tabulate.__version__}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
"""


class Job(rc.Task):
    @rc.reward
    def done(self, trace):
        return trace.last_reply == "Done."


@pytest.fixture
def settings(runtime_table, lacking):
    table = runtime_table("bubblewrap")
    try:
        asyncio.run(PackagesKit.of(**PACKAGES).pack(platform.machine()))
    except SandboxError as error:
        lacking(str(error))
    return {f"runtime.{key}": table[key] for key in table} | {f"harness.{key}": PACKAGES[key] for key in PACKAGES}


def test_their_commands_run_and_hide_neither_python_nor_node(evaluate, settings, tmp_path):
    (agent := tmp_path / "agent.py").write_text(AGENT)
    words = 'semver -i 1.2.3; echo a b | tabulate -f plain; ruff -V; ls "${PATH%%:*}"'
    command = f"({words}) | rollcage-python $ROLLCAGE_HOME/agent.py"
    chosen = {"harness.type": "command", "harness.command": command, "harness.files": [str(agent)]}
    run = evaluate([Job(prompt="Hi")], "Done.", settings | chosen)
    assert [(episode.error, episode.reward) for episode in run.episodes] == [(None, 1)]
    assert " ".join(run.calls[0].prompt.split()) == (
        "1.2.4 a b ruff 0.12.0 rollcage-node rollcage-python ruff semver tabulate 0.9.0"
    )


@pytest.mark.parametrize("harness", ["command", "acp"])
@pytest.mark.parametrize(
    ("packages", "complaint"),
    [
        ({"npm": {"semver": "^7"}}, r"harness\.npm\.semver: .*exact version"),
        ({"pypi": ["--index-url=x"]}, r"harness\.pypi\.0"),
    ],
)
def test_a_bad_name_or_version_is_refused_before_the_run(harness, packages, complaint):
    kind = rc.find("harness", harness)
    with pytest.raises(UsageError, match=complaint):
        kind(kind.Config(command=["agent"], **packages)).check()
