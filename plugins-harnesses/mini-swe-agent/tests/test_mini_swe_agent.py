"""The real mini-swe-agent, in a sandbox with no network."""

import re

import pydantic
import pytest

from rollcage.testing import calls
from rollcage.testing.harnesses import ShellOnlyConformance
from rollcage_mini_swe_agent.harness import MiniSweAgent

HARNESS = "mini-swe-agent"


def shell(command):
    return calls("bash", command=command)


SUBMIT = shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
WORK = shell("seq 2 > log")


def test_it_keeps_its_own_prompts_and_makes_no_call_of_its_own(attempt, count):
    task = count.model_copy(update={"prompt": "Count {{ task }}.", "system_prompt": "Mind {% this %}."})
    run = attempt(task, [shell('cat; echo "left: [$(ls -A "$HOME")$(ls -A)]"'), WORK, SUBMIT])
    assert (run.episode.reward, run.offered, len(run.calls)) == (1, {"bash"}, 3)
    assert len(run.episode.traces[0].branches()) == 1
    system, user = (message.text for message in run.calls[0].messages)
    assert system == "You are a helpful assistant that can interact with a computer.\n\nMind {% this %}."
    assert user.startswith("Please solve this issue: Count {{ task }}.\n")
    assert "left: []" in run.calls[1].messages[-1].text


def test_config_chooses_the_version():
    assert MiniSweAgent(MiniSweAgent.Config(version="2.4.5")).kit().config.packages == ("mini-swe-agent==2.4.5",)
    with pytest.raises(pydantic.ValidationError, match="version"):
        MiniSweAgent.Config(version="2.*")


@pytest.mark.slow
class TestMiniSweAgent(ShellOnlyConformance):
    """The harness conformance suite, on mini-swe-agent."""

    dialect = "chat"
    shell = staticmethod(shell)

    def finish(self):
        return SUBMIT


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["chat", "anthropic"])
def test_it_is_replayed(replays, dialect):
    replays(shell, SUBMIT, speaks=dialect)


@pytest.mark.slow
def test_failures_are_errors(failures_are_errors, retries_are_left_to_rollcage):
    failures_are_errors(shell)
    retries_are_left_to_rollcage()


@pytest.mark.slow
def test_the_prompts_for_swe_bench_come_with_bash_and_without_their_step_limit(attempt, count):
    script = [shell("[[ -n $BASH_ENV ]] && pwd"), *(shell("true") for _ in range(250)), WORK, SUBMIT]
    run = attempt(count, script, prompts="swebench")
    assert (run.episode.reward, len(run.calls)) == (1, 253)
    assert run.calls[0].prompt.startswith("<pr_description>\nConsider the following PR description:\nCount.")
    assert run.calls[1].messages[-1].text == "<returncode>0</returncode>\n<output>\n/workspace\n</output>"


@pytest.mark.slow
def test_the_prompts_for_swe_bench_are_refused_without_bash(attempt, count):
    error = attempt(count, prompts="swebench", env={"PATH": "/nowhere"}).episode.error
    assert error.kind == "harness"
    assert "need bash, which the image lacks" in error.message


@pytest.mark.slow
def test_it_gives_up_on_a_model_that_calls_no_tool_and_its_work_is_scored(attempt, count):
    run = attempt(count, [WORK, "Done."])
    assert (run.episode.reward, len(run.calls)) == (1, 4)


@pytest.mark.slow
def test_it_gets_instructions_and_skills(attempt, count, guide):
    def script(call):
        folder = re.search(r"\((.*/tide-tables)/SKILL.md", call.messages[0].text)[1]
        return [shell(f"cat {folder}/*"), SUBMIT][call.turn]

    guide.check(attempt(count, script, **guide.settings).calls)
