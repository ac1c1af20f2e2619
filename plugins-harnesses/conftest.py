"""Fixtures for the real agents. Each runs in a bubblewrap sandbox, which has no network and none of our variables."""

import asyncio
import platform

import pytest

import rollcage as rc
from rollcage.errors import SandboxError


@rc.tool
def kept() -> str:
    """Stays."""
    return ""


@rc.tool
def dropped() -> str:
    """Goes."""
    return ""


class Job(rc.Task):
    def tools(self):
        return [kept, dropped]

    @rc.reward
    def done(self, trace: rc.Trace) -> bool:
        return trace.last_reply == "Done."


@pytest.fixture(scope="module")
def kit(request, lacking):
    harness = rc.find("harness", request.module.HARNESS)
    try:
        asyncio.run(harness(harness.Config()).kit().pack(platform.machine()))
    except SandboxError as error:
        lacking(str(error))


@pytest.fixture
def settings(request, runtime_table):
    """For the harness that the test's module names in `HARNESS`."""
    table = runtime_table("bubblewrap")
    request.getfixturevalue("kit")  # only now, so that nothing is downloaded for a test that cannot run
    return {"harness.type": request.module.HARNESS} | {f"runtime.{key}": value for key, value in table.items()}


@pytest.fixture
def job():
    """A kind of task that has the tools `kept` and `dropped`, and rewards the answer "Done."."""
    return Job


@pytest.fixture
def attempt(evaluate, settings):
    """Runs the agent on one task, or on a `job` with a given prompt. Further keywords are the harness's settings."""

    def attempt(task="Hi", script="Done.", *, speaks="chat", **chosen):
        task = task if isinstance(task, rc.Task) else Job(prompt=task)
        run = evaluate([task], script, settings | {f"harness.{key}": chosen[key] for key in chosen}, dialect=speaks)
        [run.episode] = run.episodes
        run.offered = {tool.name for call in run.calls for tool in call.request.tools}
        return run

    return attempt


@pytest.fixture
def odd_prompts_arrive(evaluate, settings):
    """Checks that the agent's own commands, and text that is hard to carry, reach the model whole."""

    def check(*commands, speaks):
        odd = "  # a\u2028b\r\n\x00\x1b @file !ls \"'\\ 🙂 " + "long " * 60_000 + "end"
        system = "Rule:\t\"'''\\ \x1b\x7f $HOME 🙂\r\nand the last."
        tasks = [Job(prompt=prompt, system_prompt=system) for prompt in (*commands, odd)]
        run = evaluate(tasks, "Done.", settings, dialect=speaks)
        assert [(episode.error, episode.reward) for episode in run.episodes] == [(None, 1)] * len(tasks)
        assert len(run.calls) == len(tasks)
        # Claude Code puts reminders of its own ahead of the prompt.
        arrived = [call.prompt.rpartition("</system-reminder>\n")[2] for call in run.calls]
        assert sorted(arrived) == sorted(task.prompt for task in tasks)
        assert all(any(system in message.text for message in call.messages) for call in run.calls)

    return check
