import asyncio
import hashlib
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web

from rollcage.errors import UsageError
from rollcage.records import Message, Request, Sampling
from rollcage_local_model.cache import prepared

HI = Request([Message(role="user", content="hi")], sampling=Sampling(max_tokens=4))


def prepare(model):
    with prepared(str(model.folder)) as folder:
        return folder


@pytest.fixture
async def hub(llama, tmp_path, monkeypatch):
    """Serves the tiny model as acme/tiny, by the routes and headers that `huggingface_hub` uses."""
    state = SimpleNamespace(model=llama(shards=2), requests=[], stall=False, stalled=asyncio.Event())
    over = asyncio.Event()

    async def resolve(request):
        state.requests.append(request)
        path = state.model.folder / request.match_info["file"]
        if request.match_info["name"] != "tiny":
            return web.Response(status=401, headers={"X-Error-Code": "RepoNotFound"})
        if not path.exists():
            return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
        if state.stall and request.method == "GET" and path.suffix == ".safetensors":
            state.stalled.set()
            await over.wait()
        data = path.read_bytes()
        return web.Response(body=data, headers={"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(data).hexdigest()})

    app = web.Application()
    app.router.add_get("/acme/{name}/resolve/{revision}/{file}", resolve)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{runner.addresses[0][1]}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in "HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN":
        monkeypatch.delenv(name, raising=False)
    yield state
    over.set()
    await runner.cleanup()


async def test_two_runs_prepare_a_model_once_and_later_ones_need_no_network(hub, running, capfd):
    async def run():
        async with running("acme/tiny") as provider:
            return await provider.complete(HI)

    first, second = await asyncio.gather(run(), run())
    assert first.model == "acme/tiny"
    hub.requests.clear()
    assert first.tokens == second.tokens == (await run()).tokens
    assert hub.requests == []
    out, err = capfd.readouterr()
    assert (out, err.count("Preparing acme/tiny")) == ("", 1)


async def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, running):
    hub.model.write("config.json", {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]})
    with pytest.raises(UsageError, match="Cannot run acme/tiny: its architecture is Qwen3ForCausalLM"):
        async with running("acme/tiny"):
            pass
    assert {request.match_info["file"] for request in hub.requests} == {"config.json"}


async def test_a_missing_model_and_a_missing_network_are_told_apart(hub, running, monkeypatch, capfd):
    with pytest.raises(UsageError, match="acme/absent: Hugging Face has no such model"):
        async with running("acme/absent"):
            pass
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UsageError, match=r"could not be downloaded .* network"):
            async with running("acme/tiny"):
                pass
    assert "Retry" not in capfd.readouterr().err


async def test_a_cancelled_download_leaves_nothing_half_done(hub, running, cache, tmp_path):
    hub.stall = True
    starting = asyncio.create_task(running("acme/tiny").__aenter__())
    await asyncio.wait_for(hub.stalled.wait(), 60)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert [path for path in cache.iterdir() if path.suffix != ".lock"] == []
    assert list(tmp_path.rglob("*.incomplete")) == []


@pytest.mark.parametrize("name", ["gpt2", "./absent", "~nobody-here/model", "a/b/c", "../x"])
async def test_a_name_that_is_no_model_is_refused_at_once(running, name):
    with pytest.raises(UsageError, match="neither a folder nor"):
        async with running(name):
            pass


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope scaling"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope scaling"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope scaling"),
        ({"partial_rotary_factor": 0.5}, "partial rotary"),
        ({"quantization_config": {"bits": 4}}, "quantized"),
        ({"attention_bias": True}, "biases"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_size": None}, "no hidden_size"),
        ({"num_hidden_layers": 3}, r"lack model\.layers\.2"),
        ({"intermediate_size": 64}, r"gate_proj\.weight has the shape"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(llama, change, complaint):
    model = llama()
    model.write("config.json", {**model.config, **change})
    with pytest.raises(UsageError, match=complaint):
        prepare(model)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "model.safetensors is damaged"),
        ("config.json", "{", "config.json is not valid JSON"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer_config.json", "{}", "no chat template"),
        ("tokenizer_config.json", '{"chat_template": "x"}', "no token that ends a turn"),
    ],
)
def test_a_broken_folder_is_refused_by_name(llama, name, content, complaint):
    path = (model := llama()).folder / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(UsageError, match=complaint):
        prepare(model)


def test_a_changed_folder_or_a_damaged_cache_is_converted_again_in_place(llama):
    weights = prepare(llama()) / "model.bin"
    first = weights.read_bytes()
    model = llama(seed=1, dtype="float32")
    assert prepare(model) == weights.parent
    second = weights.read_bytes()
    assert second != first
    weights.write_bytes(second[:100])
    assert (prepare(model) / "model.bin").read_bytes() == second
