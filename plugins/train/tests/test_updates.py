"""Updates of the weights while rollouts go on."""

import asyncio
import json
from importlib.util import find_spec

import pytest
from aiohttp import web

import rollcage as rc
from rollcage.errors import UsageError
from rollcage.hosting import tasks_of
from rollcage.records import Image, Message, Sampling
from rollcage_train import Buffer, InProcess, Sample, Stream, oldest_version, rows_of

TASKS = '''
import rollcage as rc

class Count(rc.Task):
    @rc.tool
    def tick(self) -> str:
        """Count."""
        return "ok"

    @rc.reward
    def done(self, trace):
        return trace.last_reply == "All finished."

@rc.taskset
def counts():
    return [Count(id=number, prompt="Count.") for number in range(2)]
'''
TICK = '<tool_call>{"name": "tick", "arguments": {}}</tool_call>'
PROVIDERS = ["vllm-tokens", "sglang-tokens"]


def ticking(times):
    return lambda before: TICK if before.count("<|im_start|>tool") < times else "All finished."


@pytest.fixture
def config(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    return lambda model, **tables: {"taskset": {"id": str(tmp_path / "tasks.py")}, "model": model, **tables}


def first_task(config):
    return next(tasks_of(config)).task


def assert_versions_are_true(row):
    """The stand-in's logprobs tell which version sampled each id."""
    assert row.versions == [
        round(-1 - value) if sampled else None for value, sampled in zip(row.logprobs, row.mask, strict=True)
    ]


async def test_turns_on_two_versions_each_record_their_own(engines, config):
    [engine], model = await engines(1, ticking(5))
    tables = config(model)

    async def update_after_three_turns(call):
        if engine.model.text(call.prompt).count("<|im_start|>tool") == 2 and not engine.version:
            arrived.append(call)
            if len({id(each) for each in arrived}) == 2 and call is arrived[-1]:
                both.set()
            await both.wait()

    arrived, both = [], asyncio.Event()
    engine.before_token = update_after_three_turns
    async with InProcess(tables) as runner, Stream(runner, [first_task(tables)], Buffer(size=2)) as stream:
        await both.wait()
        await stream.pause(wait=True)
        engine.version = 1
        await stream.resume(1)
        [group] = await stream.batch(1)
    for episode in group.episodes:
        assert [turn.tokens.spans[0].version for turn in episode.traces[0].turns] == [0, 0, 0, 1, 1, 1]
        assert_versions_are_true(*rows_of(episode))
    assert stream.figures()["train/staleness"] == 1


async def test_advance_alone_marks_later_turns_and_a_request_that_spans_it_is_called_mixed(engines, config):
    [engine], model = await engines(1, ticking(1))
    tables = config(model)

    async def update(call):
        if len(engine.calls) == 2 and not both.is_set():
            stream.advance(1)
            both.set()
        await both.wait()

    both = asyncio.Event()
    engine.before_token = update
    async with InProcess(tables) as runner, Stream(runner, [first_task(tables)], Buffer(size=2)) as stream:
        [group] = await stream.batch(1)
    for episode in group.episodes:
        spans = [(span.version, span.mixed) for turn in episode.traces[0].turns for span in turn.tokens.spans]
        assert spans == [(0, True), (1, False)]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_aborted_reply_goes_on_from_its_ids_however_often(engines, config, provider):
    [engine], model = await engines(1, ticking(0), provider)
    tables = config(model | {"retries": 0})

    async def update(call):
        if len(call.ids) == 1:
            await runner.pause()
            engine.abort()
            updates.create_task(finish())

    async def finish():
        await runner.pause(wait=True)
        engine.version += 1
        await runner.resume(engine.version)

    engine.before_token = update
    async with InProcess(tables) as runner, asyncio.TaskGroup() as updates:
        episode = await runner.run(first_task(tables), policy_version=0)
    [row], [turn] = rows_of(episode), episode.traces[0].turns
    assert (episode.reward, turn.finish, turn.usage.output_tokens) == (1, "stop", 14)
    assert [(span.length, span.version, span.mixed) for span in turn.tokens.spans] == [(1, n, False) for n in range(14)]
    assert [call.prompt for call in engine.calls] == [row.ids[: len(row.ids) - 14 + n] for n in range(14)]
    assert_versions_are_true(row)


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_engine_that_only_aborts_gives_an_error_and_no_score(engines, config, provider):
    [engine], model = await engines(1, ticking(0), provider)
    tables = config(model | {"retries": 0})

    async def abort(call):
        engine.abort()

    engine.before_token = abort
    async with InProcess(tables) as runner:
        episode = await runner.run(first_task(tables))
    assert (episode.reward, episode.error.blame, "aborted" in episode.error.message) == (None, "infrastructure", True)


@pytest.mark.parametrize("when", ["before the request", "with the request frozen", "with the server down"])
async def test_a_pause_is_not_the_agents_time(engines, config, when):
    [engine], model = await engines(1, ticking(0))
    tables = config(model | {"retries": 0}, limits={"seconds": 2})
    sampling, thawed = asyncio.Event(), asyncio.Event()

    async def freeze(call):
        sampling.set()
        await thawed.wait()

    engine.before_token = freeze
    async with InProcess(tables) as runner:
        if when == "before the request":
            await runner.pause()
        playing = asyncio.create_task(runner.run(first_task(tables)))
        if when != "before the request":
            await sampling.wait()
            await runner.pause()
        if when == "with the server down":
            await engine.stop()
            await engine.start()
        calls = len(engine.calls)
        await asyncio.sleep(2.5)
        assert len(engine.calls) == calls
        thawed.set()
        await runner.resume()
        episode = await playing
    assert (episode.reward, episode.stop_reason) == (1, "done")
    assert episode.seconds["waiting"] > 2 > episode.seconds["model"]


async def test_a_server_that_hangs_does_not_hold_up_an_update(engines, config):
    [engine], model = await engines(1, ticking(0))
    tables = config(model | {"retries": 0})
    hanging = asyncio.Event()

    async def hang_once(call):
        if call is engine.calls[0]:
            hanging.set()
            await asyncio.Event().wait()

    engine.before_token = hang_once
    async with InProcess(tables) as runner:
        playing = asyncio.create_task(runner.run(first_task(tables), policy_version=0))
        await hanging.wait()
        await runner.pause(wait=True, timeout=0.1)
        engine.version = 1
        await runner.resume(1)
        episode = await playing
    assert (episode.reward, oldest_version(episode)) == (1, 1)


async def test_a_reply_in_pieces_keeps_max_tokens_and_a_stop_string_that_spans_two(engines, config):
    [engine], model = await engines(1, ticking(0))
    tables = config(model | {"tokens_per_request": 5})
    async with InProcess(tables) as runner:
        cut = await runner.run(first_task(tables), sampling=Sampling(max_tokens=12, seed=7))
        assert [(call.body["max_tokens"], call.body["seed"]) for call in engine.calls] == [(5, 7), (5, 12), (2, 17)]
        stopped = await runner.run(first_task(tables), sampling=Sampling(stop=["fin"]))
    assert (cut.traces[0].last_reply, cut.stop_reason) == ("All finished", "length")
    [turn] = stopped.traces[0].turns
    assert (stopped.traces[0].last_reply, engine.model.text(turn.tokens.completion_ids)) == ("All ", "All fin")
    assert len(turn.tokens.logprobs) == 7


async def test_a_second_stream_ends_no_pause_and_the_last_leaves_no_version_behind(engines, config):
    [engine], model = await engines(1, ticking(0))
    tables = config(model)
    async with InProcess(tables) as runner:
        async with Stream(runner, [], Buffer()) as stream:
            await stream.pause()
            async with Stream(runner, tasks_of(tables), Buffer(size=2)):
                await asyncio.sleep(0.3)
            assert engine.calls == []
            await stream.resume(50)
        assert oldest_version(await runner.run(first_task(tables), policy_version=0)) == 0


async def test_staleness_goes_by_the_spans_and_an_adapter_keeps_its_own_version(engines, config):
    _, model = await engines(1, ticking(0))
    tables = config(model)
    async with InProcess(tables) as runner:
        await runner.resume(5)
        queued = await runner.run(first_task(tables), policy_version=0)
        adapter = await runner.run(first_task(tables), policy_version=0, model="step-0")
    buffer = Buffer(max_staleness=1)
    buffer.advance(5)
    assert [(oldest_version(each), buffer.objection(each)) for each in (queued, adapter)] == [(5, None), (0, "stale")]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_routed_experts_reach_the_rows_from_the_weights_that_sampled(engines, config, provider):
    [engine], model = await engines(1, ticking(1), provider)
    tables = config(model, sampling={"extra": {"return_routed_experts": True}})

    async def update(call):
        engine.version = len(engine.calls) - 1
        if len(engine.calls) == 1 and len(call.ids) == 4:
            engine.abort()

    engine.before_token = update
    async with InProcess(tables) as runner:
        episode = await runner.run(first_task(tables))
    [row] = rows_of(episode)
    ends = [len(call.prompt) + len(call.ids) - 1 for call in engine.calls]
    expected = [[place, sum(place >= end for end in ends)] for place in range(len(row.ids) - 1)]
    nested = provider == "vllm-tokens"
    assert row.per_token["routed_experts"] == [*([each] if nested else each for each in expected), None]
    stored = sum(len(turn.tokens.per_token["routed_experts"].values) for turn in episode.traces[0].turns)
    assert stored == len(row.ids) - 1
    if not nested:
        assert row.per_token["token_entropy"] == [0.5 if sampled else None for sampled in row.mask]
        assert episode.traces[0].turns[1].extra["sglang"]["weight_version"] == "2"


async def test_a_reply_moves_to_another_server_with_its_ids_and_its_session(engines, config):
    (first, second), model = await engines(2, ticking(0))
    tables = config(model | {"tokens_per_request": 4})

    async def move(call):
        await runner.use_servers([second.url])

    first.before_token = move
    async with InProcess(tables) as runner:
        await runner.use_servers([first.url])
        episode = await runner.run(first_task(tables), id="e1")
    assert ([call.said for call in first.calls], second.calls[0].said, episode.reward) == ([""], "All ", 1)
    assert {call.head["X-SMG-Routing-Key"] for call in first.calls + second.calls} == {"e1-0"}


async def test_a_run_starts_though_some_of_its_token_servers_are_down_or_wrong(engines, config):
    (down, wrong, up), model = await engines(3, ticking(0))
    await down.stop()
    wrong.web.request_handler = lambda request: asyncio.sleep(0, web.Response(status=404))

    async def after_the_others(request):
        await asyncio.sleep(0.2)
        return await up.handle(request)

    up.web.request_handler = after_the_others
    tables = config(model | {"retries": 0})
    async with InProcess(tables) as runner:
        episodes = await asyncio.gather(*(runner.run(task) for _, task in tasks_of(tables)))
    assert ([episode.reward for episode in episodes], len(up.calls)) == ([1, 1], 2)


async def test_a_trainers_sampler_serves_only_its_own_episode(model, config):
    tables = config({"name": "trainer/m", "tokenizer": str(model.folder), "context": 500})

    def saying(text):
        async def sampler(request):
            assert (len(request.prompt) + request.max_tokens, request.end_ids) == (500, [model.end])
            ids = [*model.spell(f"{text} {request.session.task_key}"), model.end]
            return Sample(ids, [-1.0] * len(ids), tempered=False)

        return sampler

    async with InProcess(tables) as runner:
        episodes = await asyncio.gather(*(runner.run(first_task(tables), sampler=saying(text)) for text in "ab"))
        without = await runner.run(first_task(tables))
        with pytest.raises(UsageError, match="cannot be given servers"):
            await runner.use_servers(["http://localhost:1"])
    assert [episode.traces[0].last_reply for episode in episodes] == ["a 0", "b 0"]
    assert "sampler=" in without.error.message


def test_a_folder_as_tokenizer_still_gets_the_models_renderer(play, server, lacking):
    if not find_spec("renderers"):
        lacking("renderers is not installed")
    play(["Done."], {"model.name": "Qwen/Qwen3-8B", "model.chat_template_kwargs": {"enable_thinking": False}})
    prompt = server.model.text(server.calls[0].prompt)
    assert ("# Tools" in prompt, prompt.endswith("assistant\n<think>\n\n</think>\n\n")) == (True, True)


def test_arguments_reach_a_chat_template_and_one_that_it_never_reads_is_refused(play, server):
    settings = json.loads((server.model.folder / "tokenizer_config.json").read_text())
    server.model.use(settings["chat_template"] + "{% if enable_thinking is false %}<think></think>{% endif %}")
    play(["Done."], {"model.chat_template_kwargs.enable_thinking": False})
    assert server.model.text(server.calls[0].prompt).endswith("<think></think>")
    for name in ("m", "Qwen/Qwen3-8B"):
        with pytest.raises(UsageError, match=r"takes no enable_thinkin\. Did you mean enable_thinking"):
            play(["Done."], {"model.name": name, "model.chat_template_kwargs.enable_thinkin": False})
    misplaced = play(["Done."], {"sampling.extra.chat_template_kwargs.enable_thinking": False})
    assert "Set model.chat_template_kwargs" in str(misplaced.episode.traces[0].notes)


def test_an_image_is_refused_before_the_run(server, tmp_path):
    task = rc.Task(prompt=[Message(role="user", content=[Image(url="data:image/png;base64,AAAA")])])
    settings = {f"model.{key}": value for key, value in server.settings().items()}
    with pytest.raises(UsageError, match="its prompt has an image"):
        rc.evaluate(
            [type("Seen", (rc.Task,), {"r": rc.reward(lambda self: 1)})(**dict(task))],
            set=settings,
            output=tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()
