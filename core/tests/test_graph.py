"""The trace graph."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcage import events
from rollcage.config.schema import Budget, Limits
from rollcage.contracts import ModelSettings, Provider, Redactor
from rollcage.gateway.gateway import Gateway
from rollcage.gateway.graph import Graph
from rollcage.gateway.meter import Meter
from rollcage.gateway.upstream import Upstream
from rollcage.recording.recorder import Recorder
from rollcage.records import (
    Message,
    Reasoning,
    Reply,
    Request,
    Sampling,
    Text,
    Tokens,
    ToolCall,
    ToolSpec,
    Trace,
    dumps,
)
from rollcage.records.nodes import compacted
from rollcage.store.journal import attempts

messages = st.builds(Message, role=st.sampled_from(["user", "assistant"]), content=st.sampled_from(["a", "b", "c", ""]))


@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.lists(messages, max_size=3), messages), max_size=12)
)
def test_each_path_is_what_the_model_saw_and_each_message_is_held_once(steps):
    trace = Trace()
    graph, seen = Graph(trace), [([], None)]
    for source, length, more, reply in steps:
        earlier, _ = seen[source % len(seen)]
        prompt = earlier[: length % (len(earlier) + 1)] + more
        graph.place(prompt)
        seen.append(([*prompt, reply], graph.reply(prompt, reply)))
    trace = Trace.model_validate_json(dumps(trace))

    for conversation, node in seen:
        assert trace.path(node) == conversation
    held = [node.message for node in trace.nodes if isinstance(node.message, Message)]
    assert len(held) == len(set(held))
    prefixes = {tuple(conversation[:end]) for conversation, _ in seen for end in range(1, len(conversation) + 1)}
    assert len(trace.nodes) == len(prefixes)
    assert set(map(tuple, trace.branches())) == prefixes - {prefix[:-1] for prefix in prefixes}


def test_an_echo_in_other_words_is_the_same_turn():
    first, second = Reasoning(extra={"anthropic": {"signature": "s"}}), Reasoning(text="hm")
    said = [first, second, Text(text="ab"), ToolCall(id="1", name="f", arguments='{"x": 1, "y": 2}')]
    cached = Text(text="b", extra={"anthropic": {"cache_control": {}}})
    echoed = [second, first, Text(text="a"), cached, ToolCall(id="1", name="f", arguments='{"y":2,"x":1}')]
    trace, user = Trace(), Message(role="user", content="hi")
    graph = Graph(trace)
    graph.reply([user], Message(role="assistant", content=said))
    graph.place([user, Message(role="assistant", content=echoed), user])
    [branch] = trace.branches()
    assert list(branch[1].content) == said


def test_two_samples_that_differ_only_in_their_providers_fields_are_both_kept():
    trace = Trace()
    graph = Graph(trace)
    samples = [Message(role="assistant", content="hi", extra={"chat": {"n": number}}) for number in range(2)]
    assert [trace.message(graph.reply([], sample)) for sample in samples] == samples


class Bytes(Provider):
    """Its ids are the text's bytes, but each sample also has an id that no text would give."""

    async def complete(self, request):
        count, before = request.earlier or (0, Tokens(prompt_ids=[], completion_ids=[]))
        new = "".join(message.text for message in request.messages[count:]).encode()
        tokens = Tokens(prompt_ids=[*before.prompt_ids, *before.completion_ids, *new], completion_ids=[999])
        return Reply(Message(role="assistant", content="!"), tokens=tokens)


async def test_a_provider_is_offered_the_sampled_ids_and_each_is_stored_once():
    async def never():
        return None

    async def say(text, history, tools=()):
        history = [*history, Message(role="user", content=text)]
        await gateway.turn(Request(history, tools))
        return [*history, Message(role="assistant", content="!")]

    trace = Trace()
    gateway = Gateway(
        Recorder(trace, "episode", 0, lambda event: None),
        Upstream(Bytes(ModelSettings(name="m")), Meter(Budget()), Redactor()),
        Sampling(),
        Limits(),
        never,
    )
    parent = await say("a", [])
    await say("x", [])
    parent = await say("c", await say("b", parent))
    await say("d", parent, [ToolSpec(name="new", parameters={})])
    assert [turn.tokens.prompt_ids for turn in trace.turns[:4]] == [[97], [120], [98], [99]]
    assert trace.tokens(3).prompt_ids == [97, 999, 98, 999, 99]
    assert bytes(trace.tokens(4).prompt_ids) == b"a!b!c!d"


def graph_of(conversations, compact):
    """The trace, and the journal's copy of it."""
    trace, lines = Trace(), []
    graph, recorder = Graph(trace), Recorder(trace, "episode", 0, lambda event: lines.append(events.encode(event)))
    lines.append(events.encode(events.EpisodeBegan("episode", 0, "key", None, 0, {}, None)))
    recorder.step("agent")
    for prompt, reply in conversations:
        if compact:
            trace.nodes = compacted(trace.nodes)
        graph.place(prompt)
        recorder.turn_began()
        graph.reply(prompt, reply)
    recorder.turn_began()
    return trace, lines


@given(st.lists(st.tuples(st.lists(messages, max_size=8), messages), min_size=1, max_size=12))
def test_compact_nodes_read_as_plain_ones_also_when_stored_or_journalled(conversations):
    plain, _ = graph_of(conversations, compact=False)
    compact, lines = graph_of(conversations, compact=True)
    assert list(compact.nodes) == plain.nodes
    assert list(Trace.model_validate_json(dumps(compact)).nodes) == plain.nodes
    assert list(next(attempts(lines)).traces[0].nodes) == plain.nodes


def test_a_system_prompt_that_changes_each_turn_takes_linear_space(monkeypatch):
    def sizes(turns):
        history, conversations = [], []
        for turn in range(turns):
            history.append(Message(role="user", content=f"user {turn}"))
            reply = Message(role="assistant", content=f"reply {turn}")
            conversations.append(([Message(role="system", content=f"time {turn}"), *history], reply))
            history.append(reply)
        trace, lines = graph_of(conversations, compact=False)
        stored = Trace.model_validate_json(dumps(trace))
        assert stored.messages == [*conversations[-1][0], reply]
        assert len(stored.branches()) == turns
        return len(dumps(trace)), len(b"".join(lines)), len(pickle.dumps(stored.nodes))

    monkeypatch.setattr("rollcage.gateway.graph.COMPACT_FROM", 0)
    assert [large / small < 4.4 for small, large in zip(sizes(50), sizes(200), strict=True)] == [True] * 3


@pytest.mark.parametrize("entry", [{"first": 1, "count": 2}, {"first": 0, "count": 10**9}])
def test_a_repeat_of_what_is_not_there_or_of_too_much_is_refused(entry):
    with pytest.raises(ValueError, match=r"repeat|less than"):
        Trace.model_validate({"nodes": [{"parent": None, "message": {"role": "user"}}, {"parent": 0, **entry}]})
