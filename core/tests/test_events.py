"""Events, and the observers that get them."""

import sys
import threading
import time

import pytest

import rollcage as rc
from rollcage import events
from rollcage.contracts import Observer, Settings
from rollcage.errors import UsageError
from rollcage.plugins.registry import installed
from rollcage.recording import observers
from rollcage.records import Message, Request
from rollcage.testing import Fault, calls

KEY = "sk-0123456789abcdef-secret"
ADD = [calls("add", a=1, b=2), "3"]


class Sum(rc.Task):
    @rc.tool
    def add(self, a: int, b: int) -> int:
        time.sleep(0.01)
        return a + b

    @rc.reward
    def right(self, trace) -> bool:
        return trace.last_reply == "3"


class Spy(Observer):
    class Config(Settings):
        trouble: str = ""

    seen = []
    release = threading.Event()

    async def start(self):
        if self.config.trouble == "start":
            raise OSError("no collector")

    def observe(self, event):
        match self.config.trouble:
            case "raise":
                raise RuntimeError(f"bad {KEY}")
            case "exit":
                sys.exit(1)
            case "hang":
                self.release.wait()
            case "scribble" if isinstance(event, events.EpisodeBegan):
                event.task.clear()
        self.seen.append(event)

    async def close(self):
        if self.config.trouble == "close":
            raise OSError("no collector")


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.setattr(Spy, "seen", [])
    monkeypatch.setattr(Spy, "release", threading.Event())
    monkeypatch.setattr(sys.modules["rollcage"], "spy_for_tests", Spy, raising=False)
    with installed().lending("observer", "spy", "rollcage:spy_for_tests"):
        yield Spy.seen
    Spy.release.set()


def outline(seen):
    return [" ".join(filter(None, [type(event).__name__, getattr(event, "step", None)])) for event in seen]


def test_an_observer_gets_the_four_steps_with_each_turn_and_tool_call_in_order(evaluate, seen):
    [episode] = evaluate([Sum(id="a", prompt="1+2")], ADD, {"observers.spy": {}}).episodes
    assert outline(seen) == [
        "EpisodeBegan",
        *("StepBegan provision", "StepEnded provision", "StepBegan setup", "StepEnded setup", "StepBegan agent"),
        *("TurnBegan", "TurnEnded", "ToolCallBegan", "ToolCallEnded", "TurnBegan", "TurnEnded"),
        *("StepEnded agent", "StepBegan scoring", "StepEnded scoring"),
        "EpisodeEnded",
    ]
    [trace] = episode.traces
    assert {event.episode for event in seen} == {episode.id}
    assert [event.time for event in seen] == sorted(event.time for event in seen)
    assert [node for event in seen for node in getattr(event, "nodes", ())] == trace.nodes
    assert [event.turn for event in seen if isinstance(event, events.TurnEnded)] == trace.turns
    assert (seen[0].task_key, seen[-1].status, seen[-1].reward, seen[-1].usage) == ("a", "scored", 1, episode.usage)


def test_turns_and_tool_calls_are_stored_with_their_times(evaluate):
    before = time.time()
    [trace] = evaluate([Sum(prompt="1+2")], ADD).episodes[0].traces
    (first, second), [call] = trace.turns, trace.tool_times
    times = [before, first.started, first.ended, call.started, call.ended, second.started, second.ended, time.time()]
    assert times == sorted(times)
    assert call.ended - call.started >= 0.01
    assert (call.id, call.name, call.failed) == (trace.tool_calls[0].id, "add", False)


def test_a_failed_step_ends_with_its_error_and_no_later_step_begins(evaluate, seen):
    evaluate([Sum(prompt="1+2")], Fault(400, "no"), {"observers.spy": {}})
    assert outline(seen)[-3:] == ["TurnBegan", "StepEnded agent", "EpisodeEnded"]
    assert seen[-2].error == seen[-1].error
    assert (seen[-1].status, seen[-1].error.kind) == ("error", "provider")


@pytest.mark.parametrize("trouble", ["start", "raise", "exit", "hang", "scribble", "close"])
def test_a_slow_or_failing_observer_harms_no_rollout(evaluate, seen, trouble, monkeypatch, caplog):
    monkeypatch.setattr(observers, "PATIENCE", 0.2 if trouble == "hang" else 60)
    monkeypatch.setenv("KEY", KEY)
    tasks = [Sum(prompt=str(number)) for number in range(5)]
    run = evaluate(tasks, ADD, {"observers.spy.trouble": trouble}, api_key_env="KEY")
    assert sorted((episode.task["prompt"], episode.reward) for episode in run) == [(task.prompt, 1) for task in tasks]
    assert caplog.text.count("The observer spy") == (trouble != "scribble")
    assert KEY not in caplog.text


def test_an_observer_that_falls_behind_misses_events_and_holds_no_more_memory(evaluate, seen, monkeypatch, caplog):
    monkeypatch.setattr(observers, "MAX_BACKLOG", 1000)

    class Last(Sum):
        @rc.metric
        def release(self):
            Spy.release.set()

    assert evaluate([Last(prompt="1+2")], ADD, {"observers.spy.trouble": "hang"}).summary.mean_reward == 1
    assert "too slow, so it misses events" in caplog.text
    assert 0 < len(seen) < 16


def test_no_secret_reaches_an_observer(evaluate, seen, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    evaluate([Sum(prompt="1+2")], f"The key is {KEY}.", {"observers.spy": {}}, api_key_env="KEY")
    assert "The key is [redacted]." in repr(seen)
    assert KEY not in repr(seen)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"observers.spi": {}}, "no observer named spi. Did you mean spy?"),
        ({"observers.spy.troubles": ""}, "Did you mean observers.spy.trouble?"),
        ({"observers.spy": 1}, "observers.spy must be a table"),
    ],
)
def test_a_wrong_observer_table_is_refused(evaluate, seen, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        evaluate([Sum(prompt="1+2")], ADD, settings)


def test_an_observer_gets_each_node_of_a_compact_trace(evaluate, seen, monkeypatch):
    async def run(self, task, agents):
        history = []
        async with agents["agent"].start(task) as rollout:
            for turn in range(30):
                history.append(Message(role="user", content=f"user {turn}"))
                reply = await rollout.turn(Request([Message(role="system", content=f"time {turn}"), *history]))
                history.append(reply.message)
        return rollout.trace

    monkeypatch.setattr("rollcage.gateway.graph.COMPACT_FROM", 0)
    monkeypatch.setattr(rc.find("env", "single"), "run", run)
    [trace] = evaluate([Sum(prompt="1+2")], lambda call: "3", {"observers.spy": {}}).episodes[0].traces
    assert not isinstance(trace.nodes, list)
    assert [node for event in seen for node in getattr(event, "nodes", ())] == list(trace.nodes)
