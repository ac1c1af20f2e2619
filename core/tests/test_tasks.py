"""Tasks, tools, rewards and envs, through `evaluate`."""

import asyncio
import itertools
import math
import sys
import threading
from typing import Annotated, Literal

import pytest
from pydantic import Field

import rollcage as rc
from rollcage.contracts import Env
from rollcage.errors import UsageError
from rollcage.plugins.registry import installed
from rollcage.records import Message, ToolCall
from rollcage.run.selection import select
from rollcage.testing import Fault, ScriptedModel, calls
from rollcage.tools.function import MAX_RESULT_CHARACTERS


class Echo(rc.Task):
    answer: str = "secret answer"

    @rc.reward
    def exact(self, trace):
        return trace.last_reply == self.prompt


def echo(call):
    return call.prompt


def keys(tasks, limit=None, seed=None, known=()):
    return [item.key for item in select(tasks, limit=limit, seed=seed, known=set(known), gone=set())]


def endless():
    return (Echo(prompt=str(number)) for number in itertools.count())


def test_keys_never_change():
    class Rich(Echo):
        tags: set[str] = Field(default_factory=set)
        table: dict = Field(default_factory=dict)

    assert keys([Echo(prompt="a"), Rich(prompt="a"), Echo(id=7, prompt="a")]) == [
        "732acbb3e402e912",
        "732acbb3e402e912-2",
        "7",
    ]
    prompt = [{"role": "user", "content": "é"}]
    assert keys([Rich(prompt=prompt, tags=set("abcdef"), table={1: 2, "b": None})]) == ["199a4802e000f69a"]


def test_a_repeated_id_is_refused_before_any_call(evaluate):
    with pytest.raises(UsageError, match="'x' is repeated"):
        evaluate([Echo(id="x", prompt="a"), Echo(id="x", prompt="b")], echo, n=1)


def test_a_shuffle_is_seeded_and_ignores_the_order_of_loading():
    tasks = list(itertools.islice(endless(), 50))
    assert keys(tasks, 10, seed=1) == keys(tasks[::-1], 10, seed=1) == keys(iter(tasks), 10, seed=1)
    assert keys(tasks, 10, seed=1) not in (keys(tasks, 10, seed=2), keys(tasks, 10))
    assert sorted(keys(tasks, seed=1)) == sorted(keys(tasks))
    assert keys(endless(), 5, seed=1) == keys(endless(), 5, seed=1) != keys(endless(), 5)


def test_an_endless_taskset_is_drawn_only_as_far_as_needed(evaluate):
    tasks = endless()
    assert evaluate(tasks, echo, n=3, rollouts=2).summary.scored == 6
    assert next(tasks).prompt == "3"


def test_a_taskset_that_fails_midway_keeps_what_was_played(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr("rollcage.run.feed.FIRST_LOOK", (1, 1))

    def tasks():
        yield from itertools.islice(endless(), 3)
        raise KeyError("mine")

    with pytest.raises(UsageError, match=r"(?s)Traceback.*KeyError: 'mine'"):
        evaluate(tasks(), echo, output=tmp_path / "run")
    summary = rc.Run(tmp_path / "run").summary
    assert (summary.scored, summary.complete) == (3, False)


def test_only_the_prompts_reach_the_model(evaluate):
    [call] = evaluate([Echo(prompt="hi", system_prompt="be")], echo).calls
    assert call.body == {
        "model": "scripted",
        "messages": [{"role": "system", "content": "be"}, {"role": "user", "content": "hi"}],
    }


def test_rewards_are_weighted_and_metrics_recorded(evaluate):
    class Weighted(Echo):
        @rc.reward(weight=0.5)
        async def partly(self):
            return rc.Score(value=0.5, reason="why")

        @rc.metric(name="size")
        def length(self, trace):
            return len(trace.last_reply)

        @rc.metric
        def absent(self):
            return None

    [episode] = evaluate([Weighted(prompt="abc")], echo).episodes
    assert (episode.reward, episode.rewards, episode.metrics) == (1.25, {"exact": 1, "partly": 0.5}, {"size": 3})
    assert episode.traces[0].rewards["partly"].reason == "why"


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: math.nan, "nan"),
        (lambda: math.inf, "inf"),
        (lambda: None, "None"),
        (lambda: "1", "'1'"),
        (lambda: sys.exit(0), "SystemExit"),
        (lambda: next(iter(())), "StopIteration"),
        (lambda: asyncio.sleep(60), "deadlines.scoring"),
    ],
)
def test_a_broken_reward_is_an_error_and_in_no_mean(evaluate, result, cause):
    class Broken(Echo):
        @rc.reward
        def broken(self):
            return result()

    settings = {cause: 2} if cause == "deadlines.scoring" else {}
    run = evaluate([Broken(prompt="a"), Echo(prompt="b")], echo, settings, concurrency=1)
    bad = run.episodes[0]
    assert (bad.status, bad.reward, bad.error.kind, bad.error.phase) == ("error", None, "reward", "scoring")
    assert cause in bad.error.message
    assert (run.summary.mean_reward, run.summary.mean_with_errors) == (1, 0.5)


def test_a_failed_setup_costs_no_model_call(evaluate):
    class Unready(Echo):
        def setup(self):
            raise OSError("no disk")

    run = evaluate([Unready(prompt="a")], echo)
    assert (run.calls, run.episodes[0].error.kind) == ([], "setup")
    assert "test_tasks.py" in run.episodes[0].error.traceback.splitlines()[1]


def test_mistakes_in_a_task_are_named_early(evaluate):
    with pytest.raises(TypeError, match="asks for 'reply'"):
        rc.reward(lambda self, reply: 1)
    with pytest.raises(UsageError, match="has no reward"):
        evaluate([rc.Task(prompt="a")], echo)
    with pytest.raises(UsageError, match=r"not an rc\.Task"):
        evaluate([{"prompt": "a"}], echo)
    with pytest.raises(UsageError, match="has no tasks"):
        evaluate([], echo)


def test_slow_sync_code_stalls_no_other_rollout(evaluate):
    everyone = threading.Barrier(80, timeout=60)

    class Waits(Echo):
        @rc.tool
        def wait(self):
            everyone.wait()

        @rc.reward
        def exact(self, trace):
            return everyone.wait() >= 0 and not trace.messages[2].is_error

    assert evaluate([Waits(prompt="a")], [calls("wait"), "a"], rollouts=80, concurrency=80).summary.mean_reward == 1


class ShoppingCart(rc.Toolset):
    items: list[str] = Field(default_factory=list)

    @rc.tool
    async def put(self, item: str) -> int:
        self.items.append(item)
        await asyncio.sleep(0)
        return len(self.items)


SHARED = ShoppingCart(items=["bag"])


class Shop(Echo):
    def tools(self):
        return [SHARED]

    @rc.stop
    def full(self, trace):
        return len(trace.state["shopping_cart"]["items"]) == 3


def test_state_belongs_to_one_rollout_and_a_stop_condition_sees_it(evaluate):
    run = evaluate([Shop(prompt=str(number)) for number in range(20)], lambda call: calls("put", item=call.prompt))
    for episode in run.episodes:
        assert episode.stop_reason == "full"
        assert episode.traces[0].state == {"shopping_cart": {"items": ["bag", *[episode.task["prompt"]] * 2]}}


def convert(schema: Annotated[int, Field(description="How many")], unit: Literal["m", "km"] = "m"):
    """Convert it."""
    if schema < 0:
        raise ValueError("negative")
    return "x" * schema if schema > 9 else {"value": schema, "unit": unit}


class Converts(Echo):
    def tools(self):
        return [convert, convert]


@pytest.mark.parametrize(
    ("name", "arguments", "answer"),
    [
        ("convert", '{"schema": "2"}', '{"value":2,"unit":"m"}'),
        ("convert_2", '{"schema": 2, "unit": "km"}', '{"value":2,"unit":"km"}'),
        ("convert", '{"schema": -1}', "Error: ValueError: negative"),
        ("convert", "", "Error: Invalid arguments. schema: Field required"),
        ("convert", '{"schema": 1, "x": 1}', "Error: Invalid arguments. x: Extra inputs"),
        ("convert", "[1]", "Error: The arguments must be a JSON object."),
        ("convert", f'{{"schema": {MAX_RESULT_CHARACTERS + 1}}}', "Error: The result has 1,000,001 characters"),
        ("covert", "{}", "Error: There is no tool named covert. Did you mean convert?"),
    ],
)
def test_what_a_tool_call_is_answered(evaluate, name, arguments, answer):
    asked = Message(role="assistant", content=[ToolCall(id="1", name=name, arguments=arguments)])
    [episode] = evaluate([Converts(prompt="a")], [asked, "a"]).episodes
    result = episode.traces[0].messages[2]
    assert result.text.startswith(answer)
    assert (result.is_error, episode.reward) == (answer.startswith("Error"), 1)


def test_the_trace_has_the_tools_as_they_were_offered(evaluate):
    trace = evaluate([Converts(prompt="a")], echo).episodes[0].traces[0]
    assert (trace.turns[0].tools, trace.tools[0].description) == ([0, 1], "Convert it.")
    assert trace.tools[0].parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["schema"],
        "properties": {
            "schema": {"type": "integer", "description": "How many"},
            "unit": {"type": "string", "enum": ["m", "km"], "default": "m"},
        },
    }


class Insistent(Env):
    async def run(self, task, agents):
        async with agents["student"].start(task) as rollout:
            reply = await rollout.send(task.prompt)
            while reply not in (None, task.prompt):
                reply = await rollout.send("Try again.")
        return rollout.trace


@pytest.fixture
def insistent():
    with installed().lending("env", "insistent", f"{__name__}:Insistent"):
        yield {"env.type": "insistent", "limits.turns": 3}


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        (["no", "a"], ("scored", 1, "done", 2)),
        (["no"], ("scored", 0, "turns", 3)),
        (["no", Fault(400)], ("error", None, None, 1)),
    ],
)
def test_an_env_can_give_further_user_turns(evaluate, insistent, script, outcome):
    [episode] = evaluate([Echo(prompt="a")], script, insistent).episodes
    [trace] = episode.traces
    assert (episode.status, episode.reward, episode.stop_reason, len(trace.turns)) == outcome
    assert (trace.agent, [message.text for message in trace.messages[:3]]) == ("student", ["a", "no", "Try again."])


async def test_evaluate_works_inside_a_running_loop(evaluate):
    assert evaluate([Echo(prompt="a")], echo).summary.mean_reward == 1


async def test_cancelling_keeps_what_was_finished_and_drops_the_requests(tmp_path):
    with ScriptedModel(lambda call: echo(call) if call.prompt == "0" else asyncio.sleep(60)) as model:
        running = asyncio.create_task(rc.aevaluate(endless(), "m", base_url=model.url, concurrency=2, output=tmp_path))
        async with asyncio.timeout(30):
            while len(model.calls) < 3:
                await asyncio.sleep(0.01)
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            while sum(call.dropped for call in model.calls) < 2:
                await asyncio.sleep(0.01)
    assert [episode.status for episode in rc.Run(tmp_path)] == ["scored", "cancelled", "cancelled"]


def test_rollouts_do_not_meet_in_their_task(evaluate):
    class Noting(rc.Task):
        notes: dict = {"seen": []}
        _count: int = 0

        def setup(self):
            self._count += 1
            self.notes["seen"].append(1)

        @rc.reward
        def alone(self):
            return self._count == len(self.notes["seen"]) == 1

    assert [episode.reward for episode in evaluate([Noting(prompt="?")], "", rollouts=3).episodes] == [1, 1, 1]


class Drawing(rc.Task):
    def setup(self):
        self._draws = getattr(self, "_draws", 0) + 1

    @rc.reward
    def alone(self):
        return self._draws == 1


class DrawingDeclared(Drawing):
    _draws: int


@pytest.mark.parametrize("kind", [Drawing, DrawingDeclared])
def test_nor_in_a_private_attribute_that_has_no_default(evaluate, kind):
    assert [episode.reward for episode in evaluate([kind(prompt="?")], "", rollouts=3).episodes] == [1, 1, 1]


@pytest.mark.parametrize(("hang", "complaint"), [(False, "returned 'no'"), (True, "deadlines.scoring")])
def test_a_broken_stop_condition_is_an_error(evaluate, hang, complaint):
    class Stopping(rc.Task):
        @rc.stop
        async def over(self):
            return await asyncio.Event().wait() if hang else "no"

        @rc.reward
        def right(self):
            return True

    [episode] = evaluate([Stopping(prompt="?")], calls("none"), {"deadlines.scoring": 0.1}).episodes
    assert (episode.error.kind, complaint in episode.error.message) == ("reward", True)


def test_a_misspelt_setup_is_refused():
    with pytest.raises(TypeError, match="set_up would never be called"):

        class Lazy(rc.Task):
            def set_up(self): ...
