"""The real Gemini CLI, in a sandbox with no network."""

import pytest

import rollcage as rc
from rollcage.testing import calls
from rollcage.testing.harnesses import HarnessConformance

HARNESS = "gemini-cli"


def shell(command):
    return calls("run_shell_command", command=command)


def test_it_gets_the_tools_and_the_system_prompt_and_makes_no_call_of_its_own(attempt, job):
    task = job(prompt="/help", system_prompt="Use @pytest.fixture, not @./setup.py or $HOME.")
    script = [shell('echo "left: [$(ls -A "$HOME")$(ls -A)]"'), calls("mcp_task_kept"), "Done."]
    run = attempt(task, script, speaks="gemini", disabled_tools=["write_file", "mcp_task_dropped"])
    assert (run.episode.reward, run.episode.tool_results, len(run.calls)) == (1, (1, 0), 3)
    assert len(run.episode.traces[0].branches()) == 1
    assert task.system_prompt in run.calls[0].messages[0].text
    assert run.calls[0].prompt.endswith("Message:\n/help")
    assert "left: []" in run.calls[1].messages[-1].text
    assert not run.offered & {"write_file", "mcp_task_dropped", "google_web_search", "web_fetch", "enter_plan_mode"}


@pytest.mark.slow
class TestGeminiCli(HarnessConformance):
    """The harness conformance suite, on Gemini CLI."""

    dialect = "gemini"
    shell = staticmethod(shell)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["gemini", "chat"])
def test_it_is_replayed(replays, dialect):
    replays(shell, "Done.", speaks=dialect)


@pytest.mark.slow
def test_failures_are_errors(failures_are_errors, retries_are_left_to_rollcage):
    failures_are_errors(shell)
    retries_are_left_to_rollcage()


@pytest.mark.slow
def test_cut_replies_are_scored(cut_replies_are_scored):
    cut_replies_are_scored()


@pytest.mark.slow
def test_a_long_and_repetitive_rollout_has_no_side_calls(attempt):
    run = attempt(script=lambda call: shell("true") if call.turn < 45 else "Done.")
    assert (run.episode.reward, len(run.calls)) == (1, 46)


@pytest.mark.slow
@pytest.mark.parametrize("turns", [1, 2])
def test_compaction_waits_for_the_next_turn(compaction_waits_for_the_next_turn, turns):
    compaction_waits_for_the_next_turn(turns=turns)


@pytest.mark.slow
def test_odd_text_and_an_image_arrive(attempt, picture):
    odd = "  # a\u2028b\r\n\x00\x1b @file !ls \"'\\ 🙂 " + "long " * 60_000 + "end"
    run = attempt([rc.Message(role="user", content=[odd, picture])], speaks="gemini")
    assert run.calls[0].prompt.endswith(odd)
    assert run.calls[0].messages[-1].content[-1].url == picture.url
