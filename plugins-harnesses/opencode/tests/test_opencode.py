"""The real opencode, in a sandbox with no network."""

from dataclasses import replace

import pytest

import rollcage as rc
from rollcage.rollout.endpoints import Doors
from rollcage.testing import calls
from rollcage.testing.harnesses import HarnessConformance

HARNESS = "opencode"


def shell(command):
    return calls("shell", command=command)


def test_it_gets_the_tools_and_the_images_variables_and_makes_no_call_of_its_own(attempt, job):
    task = job(prompt="/compact", system_prompt="Mind {env:HOME} and {file:notes}.")
    look = shell('echo "left: [$(ls -A "$HOME")$(ls -A)]"; env | grep XDG_; echo needle > haystack')
    script = [look, calls("grep", pattern="need"), calls("task_kept"), "Done."]
    run = attempt(task, script, disabled_tools=["write", "task_dropped"], env={"XDG_CACHE_HOME": "/a b"})
    assert (run.episode.reward, run.episode.tool_results, len(run.calls)) == (1, (1, 0), 4)
    assert len(run.episode.traces[0].branches()) == 1
    assert task.system_prompt in run.calls[0].messages[0].text
    assert run.calls[0].prompt == "/compact"
    assert run.calls[1].messages[-1].text == "left: []\nXDG_CACHE_HOME=/a b\n"
    assert "needle" in run.calls[2].messages[-1].text
    assert not run.offered & {"write", "task_dropped", "question", "websearch"}


@pytest.mark.slow
class TestOpencode(HarnessConformance):
    """The harness conformance suite, on opencode."""

    dialect = "chat"
    shell = staticmethod(shell)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["chat", "anthropic"])
def test_it_is_replayed(replays, dialect):
    replays(shell, "Done.", speaks=dialect)


@pytest.mark.slow
def test_failures_are_errors(failures_are_errors, retries_are_left_to_rollcage):
    failures_are_errors(shell)
    retries_are_left_to_rollcage()


@pytest.mark.slow
def test_the_model_is_not_asked_without_the_tasks_tools(attempt, monkeypatch):
    real = Doors.tools

    async def with_a_wrong_token(self):
        return replace(await real(self), token="wrong")

    monkeypatch.setattr(Doors, "tools", with_a_wrong_token)
    run = attempt(startup_seconds=20)
    assert (run.episode.error.kind, run.calls) == ("harness", [])
    logs = {piece.name: piece.text for piece in run.episode.traces[0].evidence}
    assert "has not loaded the task's tools: task_kept, task_dropped" in logs["opencode.log"]


@pytest.mark.slow
def test_cut_replies_are_scored(cut_replies_are_scored):
    cut_replies_are_scored()


@pytest.mark.slow
def test_odd_prompts_arrive_as_they_are(odd_prompts_arrive):
    odd_prompts_arrive("/init now", "/review", speaks="chat")


@pytest.mark.slow
def test_an_image_arrives(attempt, picture):
    run = attempt([rc.Message(role="user", content=["Look.", picture])])
    assert [part.url for part in run.calls[0].messages[-1].content if part.type == "image"] == [picture.url]


@pytest.mark.slow
@pytest.mark.parametrize("turns", [1, 2])
def test_compaction_waits_for_the_next_turn(compaction_waits_for_the_next_turn, turns):
    compaction_waits_for_the_next_turn(turns=turns)
