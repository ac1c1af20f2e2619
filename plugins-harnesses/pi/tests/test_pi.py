"""The real pi, in a sandbox with no network."""

import asyncio
import platform

import pydantic
import pytest

import rollcage as rc
from rollcage.errors import SandboxError
from rollcage.testing import calls
from rollcage.testing.harnesses import HarnessConformance
from rollcage_pi.harness import Pi


@pytest.fixture(scope="session")
def kit(lacking):
    try:
        asyncio.run(Pi(Pi.Config()).kit().pack(platform.machine().replace("arm64", "aarch64")))
    except SandboxError as error:
        lacking(str(error))


@pytest.fixture
def settings(runtime_table, request):
    table = runtime_table("bubblewrap")
    request.getfixturevalue("kit")
    return {"harness.type": "pi"} | {f"runtime.{key}": value for key, value in table.items()}


class TestPi(HarnessConformance):
    dialect = "chat"

    def shell(self, command):
        return calls("bash", command=command)


@rc.tool
def kept() -> str:
    """Stays."""
    return ""


@rc.tool
def dropped() -> str:
    """Goes."""
    return ""


class Plain(rc.Task):
    def tools(self):
        return [kept, dropped]

    @rc.reward
    def done(self, trace: rc.Trace) -> bool:
        return trace.last_reply == "Done."


def test_disabled_tools_are_not_offered(evaluate, settings):
    run = evaluate([Plain(prompt="Hi")], "Done.", settings | {"harness.disabled_tools": ["write", "mcp__task__drop*"]})
    assert {tool.name for tool in run.calls[0].request.tools} == {"bash", "edit", "read", "mcp__task__kept"}


def test_odd_prompts_arrive_as_they_are(evaluate, settings):
    prompts = ["/compact now", "/mcp", "  # a\u2028b\r\n\x00 @file !ls 🙂 ", "long " * 60_000]
    run = evaluate([Plain(prompt=prompt) for prompt in prompts], "Done.", settings)
    assert [episode.reward for episode in run.episodes] == [1] * len(prompts)
    assert sorted(call.prompt for call in run.calls) == sorted(prompts)


def test_commands_get_the_images_home_and_path_and_pi_leaves_no_files(evaluate, settings):
    script = [calls("bash", command='echo "$HOME"; ls -A "$HOME" .; echo "$PATH"'), "Done."]
    seen = evaluate([Plain(prompt="Hi")], script, settings).calls[1].messages[-1].text.split()
    assert seen[:-1] == ["/root", ".:", "/root:"]
    assert "rollcage-kits" not in seen[-1]


@pytest.mark.parametrize("dialect", ["responses", "anthropic"])
def test_it_speaks_the_other_dialects(evaluate, settings, dialect):
    script = [calls("bash", command="echo $((6 * 7))"), "Done."]
    run = evaluate([Plain(prompt="Hi")], script, settings | {"harness.dialect": dialect}, dialect=dialect)
    assert run.episodes[0].reward == 1
    assert run.calls[1].messages[-1].text.strip() == "42"
    # Translation would not have kept these.
    assert {"responses": "prompt_cache_key", "anthropic": "cache_control"}[dialect] in str(run.calls[0].body)


def test_config_chooses_the_versions():
    packages = Pi(Pi.Config(version="1.3.0", adapter_version="0.0.33")).kit().config.packages
    assert packages == {"@earendil-works/pi-coding-agent": "1.3.0", "pi-acp": "0.0.33"}
    with pytest.raises(pydantic.ValidationError, match="not an exact version"):
        Pi.Config(version="latest")
