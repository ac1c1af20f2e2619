"""Episodes with several agents."""

import pytest

import rollcage as rc
from rollcage.contracts import Env
from rollcage.errors import UsageError
from rollcage.plugins.registry import installed
from rollcage.testing import Fault, ScriptedModel, calls


class Pair(Env):
    agents = ("reviewer",)

    async def run(self, task, agents):
        async with agents["agent"].start(task) as rollout:
            await rollout.send(task.prompt)
            async with agents["reviewer"].start(rc.Task(prompt="review"), beside=rollout) as review:
                rollout.trace.metrics["agreed"] = await review.send("review") == "42\n"
        return rollout.trace


class Judged(rc.Task):
    @rc.reward
    async def liked(self, agents):
        return (await agents["judge"].run(rc.Task(prompt="judge"))).last_reply == "good"


def script(call):
    if call.prompt == "judge":
        return "good"
    command = "cat made" if call.prompt == "review" else "echo 42 > made"
    return call.messages[-1].text if call.turn else calls("bash", command=command)


@pytest.fixture
def paired(evaluate, tmp_path):
    def paired(other, tasks=1, **more):
        with ScriptedModel(other) as second, installed().lending("env", "pair", f"{__name__}:Pair"):
            settings = {
                "env.type": "pair",
                "sampling.temperature": 0.5,
                "runtime": {"type": "subprocess", "scratch": tmp_path / "boxes"},
                "agents.reviewer": {"harness": {"type": "bash"}, "model": {"name": "other", "base_url": second.url}},
            }
            settings |= {key.replace("__", "."): value for key, value in more.items()}
            run = evaluate([Judged(prompt=str(n)) for n in range(tasks)], script, settings, harness="bash")
        run.other_calls = second.calls
        return run

    return paired


def test_each_agent_has_its_own_model_and_trace_and_can_share_a_sandbox(paired):
    run = paired(script)
    [episode] = run.episodes
    assert (episode.reward, episode.metrics) == (1, {"agreed": 1})
    assert [(t.agent, t.training) for t in episode.traces] == [("agent", True), ("reviewer", False), ("judge", False)]
    assert [{call.body.get("temperature") for call in seen} for seen in (run.calls, run.other_calls)] == [{0.5}, {None}]
    assert episode.usage.output_tokens == 5 * 5
    assert paired(script, agents__reviewer__training=True).episodes[0].traces[1].training


def test_one_agents_failure_is_on_its_own_trace_and_frees_the_sandbox(paired, tmp_path):
    [episode] = paired(Fault(400)).episodes
    assert (episode.error.kind, [bool(trace.error) for trace in episode.traces]) == ("provider", [False, True])
    assert not list((tmp_path / "boxes").iterdir())


def test_an_agents_own_budget_stops_the_run(paired):
    run = paired(script, 3, agents__judge__budget__tokens=1, run__concurrency=1)
    assert (run.summary.scored, "agents.judge.budget.tokens" in run.manifest.stopped) == (1, True)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"agents__reviwer__training": True}, "Did you mean reviewer"),
        ({"agents__judge__modle": {}}, r"Did you mean agents\.judge\.model"),
        ({"agents__judge__model": {"name": "nobody/x"}}, r"agents\.judge: The model"),
    ],
)
def test_a_wrong_table_is_refused(paired, setting, complaint):
    with pytest.raises(UsageError, match=complaint):
        paired(script, **setting)
