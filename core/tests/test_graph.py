"""The trace graph."""

from hypothesis import given
from hypothesis import strategies as st

from rollcage.gateway.graph import Graph
from rollcage.records import Message, Reasoning, Text, ToolCall, Trace, dumps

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
