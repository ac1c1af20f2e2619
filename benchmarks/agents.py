"""The rows with real agents. A rollout is one shell command and an answer."""

import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import environments
from bare import BARE
from meter import Finding, measure

import rollcage as rc
from rollcage.contracts import Observer
from rollcage.events import EpisodeEnded, Event
from rollcage.plugins.registry import installed
from rollcage.records import Message
from rollcage.testing import Call, ScriptedModel, calls

COMMAND = "echo two > notes"
SHELL_CALLS = {
    "claude-code": calls("Bash", command=COMMAND),
    "pi": calls("bash", command=COMMAND),
    "codex": calls("exec_command", cmd=COMMAND),
    "openclaw": calls("exec", command=COMMAND),
}
TURN_SECONDS = 2


class Note(rc.Task):
    """A task that is done once the command has run."""

    @rc.reward
    async def noted(self, sandbox: rc.Sandbox) -> bool:
        result = await sandbox.exec(["grep", "-qx", "two", "notes"])
        return result.exit_code == 0


class Endings(Observer):
    """An observer that notes when each episode ends, which frees its slot."""

    times: ClassVar[list[float]] = []

    def observe(self, event: Event) -> None:
        if isinstance(event, EpisodeEnded):
            self.times.append(event.time)


def play(agent: str, model: ScriptedModel, rollouts: int, settings: dict[str, Any]) -> list[float]:
    """Returns the times at which the episodes ended."""
    tasks = [Note(prompt=str(number)) for number in range(rollouts)]
    settings = {"harness.type": agent, "observers.endings": {}, **settings}
    Endings.times.clear()
    with tempfile.TemporaryDirectory() as folder, installed().lending("observer", "endings", f"{__name__}:Endings"):
        episodes = list(rc.evaluate(tasks, "m", base_url=model.url, output=folder, set=settings))
    failed = [episode.error for episode in episodes if episode.reward != 1]
    if failed or len(episodes) != rollouts:
        raise RuntimeError(f"not every rollout of {agent} scored: {failed}")
    return sorted(Endings.times)


def bare_seconds(agent: str, model: ScriptedModel) -> float:
    """The agent's own one-shot command, with no sandbox, in a new home as each rollout has."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as work:
        command, env = BARE[agent](environments.kit(agent), Path(home), model.url)
        seconds = measure(command, Path(work), env | {"HOME": home, "TMPDIR": home}).wall
        if Path(work, "notes").read_text() != "two\n":
            raise RuntimeError(f"{agent} did not run the command")
    return seconds


def against_bare(agent: str, url: str) -> Iterator[Finding]:
    repeats = 2 if agent == "openclaw" else 7
    with ScriptedModel([SHELL_CALLS[agent], "Done."]) as model:
        endings = play(agent, model, repeats + 1, {"runtime.type": "bubblewrap", "run.concurrency": 1})
        bare = statistics.median(bare_seconds(agent, model) for _ in range(repeats))
    ours = statistics.median(later - earlier for earlier, later in pairwise(endings))
    yield Finding("a rollout, wall s", ours)
    yield Finding("the bare program, wall s", bare)
    yield Finding("rollout ÷ bare", ours / bare)


def look_ahead(url: str) -> Iterator[Finding]:
    without = _seconds_to_first_call({"run.look_ahead": 0})
    usual = _seconds_to_first_call({})
    yield Finding("with no look-ahead, s", without)
    yield Finding("by default, s", usual)
    yield Finding("default ÷ no look-ahead", usual / without)


def _seconds_to_first_call(settings: dict[str, int]) -> float:
    """The median time from the end of one episode to the first model call of the one that takes its slot."""
    slots = 2
    first_calls = []

    async def script(call: Call) -> str | Message:
        if call.turn == 0:
            first_calls.append(time.time())
        await asyncio.sleep(TURN_SECONDS)
        return "Done." if call.turn else SHELL_CALLS["claude-code"]

    runtime = {"type": "docker", "image": os.environ["ROLLCAGE_BENCHMARK_IMAGE"]}
    with ScriptedModel(script) as model:
        endings = play("claude-code", model, 5 * slots, {"runtime": runtime, "run.concurrency": slots, **settings})
    return statistics.median(called - freed for freed, called in zip(endings, first_calls[slots:], strict=False))
