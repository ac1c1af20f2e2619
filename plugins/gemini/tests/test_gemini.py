"""The Gemini dialect, on what is particular to it. `tests/providers` tries it with Google's SDK."""

import json

import pytest

import rollcage as rc
from rollcage.errors import ProviderError
from rollcage.records import Image, Message, Native, Request, Sampling, ToolCall
from rollcage.testing import Raw, ScriptedModel
from rollcage.testing.dialects import DialectConformance
from rollcage_gemini.dialect import Gemini

GEMINI = Gemini()
ASK = Message(role="user", content="?")
HI = {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}


class TestGemini(DialectConformance):
    dialect = GEMINI


class Echo(rc.Task):
    @rc.tool
    def look(self) -> str:
        """Look."""
        return "seen"

    @rc.reward
    def said(self, trace):
        return trace.last_reply == "done"


def answer(*parts, reason="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": reason}]}


def raw(body, status=200):
    return Raw(json.dumps(body).encode(), status=status)


def played(script, tmp_path, model="gemini-3-pro", **settings):
    with ScriptedModel(script) as server:
        settings |= {"model.dialect": "gemini", "model.retries": 0}
        [episode] = rc.evaluate([Echo(prompt="?")], model, base_url=server.url, output=tmp_path / "run", set=settings)
    return episode, server.calls


@pytest.mark.parametrize(
    ("base", "root"),
    [
        ("https://host", "https://host/v1beta"),
        ("https://host/v1beta/openai", "https://host/v1beta"),
        ("https://host/gemini", "https://host/gemini/v1beta"),
        ("https://host/v1/models/other:generateContent", "https://host/v1"),
        ("https://host/v1/projects/p/publishers/google", "https://host/v1/projects/p/publishers/google"),
    ],
)
def test_the_url_is_made_from_any_usual_base(base, root):
    assert GEMINI.request_url(base, "models/m", False) == f"{root}/models/m:generateContent"
    assert GEMINI.request_url(base, "a?b#c", True) == f"{root}/models/a%3Fb%23c:streamGenerateContent?alt=sse"


def test_signatures_go_back_on_the_parts_that_had_them(tmp_path):
    parts = [{"text": "Hm.", "thought": True}, {"functionCall": {"name": "look"}, "thoughtSignature": "c2ln"}]
    parts += [{"functionCall": {"name": "look", "args": {}}}]
    episode, (_, second) = played([raw(answer(*parts)), "done"], tmp_path)
    _, model, results = second.body["contents"]
    assert [part.get("thoughtSignature") for part in model["parts"]] == [None, "c2ln", None]
    ids = [part["functionCall"]["id"] for part in model["parts"][1:]]
    assert [part["functionResponse"]["id"] for part in results["parts"]] == ids
    assert (len(set(ids)), episode.reward) == (2, 1)


@pytest.mark.parametrize(
    ("model", "signature"), [("gemini-3-pro", "skip_thought_signature_validator"), ("gemini-2.5-pro", None)]
)
def test_another_models_call_gets_the_placeholder_where_signatures_are_checked(model, signature):
    call = Message(role="assistant", content=[ToolCall(id="a", name="look", arguments="{")])
    [part] = GEMINI.write_request(Request([ASK, call]), model, False)["contents"][1]["parts"]
    assert (part.get("thoughtSignature"), part["functionCall"]["args"]) == (signature, {"invalid_json": "{"})


@pytest.mark.parametrize("model", ["gemini-3-pro", "gemini-2.5-pro"])
def test_an_image_from_a_tool_goes_where_the_model_takes_it(model):
    calls = Message(role="assistant", content=[ToolCall(id=name, name=name, arguments="{}") for name in "ab"])
    results = [Message(role="tool", tool_call_id=name, content=["here", Image.of(b"GIF89a")]) for name in "ab"]
    _, _, *sent = GEMINI.write_request(Request([ASK, calls, *results]), model, False)["contents"]
    inside = [len(part["functionResponse"].get("parts", ())) for part in sent[0]["parts"]]
    after = [len(content["parts"]) for content in sent[1:]]
    assert (inside, after) == (([1, 1], []) if "3" in model else ([0, 0], [2]))


@pytest.mark.parametrize(
    ("model", "effort", "thinking"),
    [
        ("gemini-3-pro", "low", {"thinkingLevel": "LOW"}),
        ("gemini-3-pro", "xhigh", {"thinkingLevel": "HIGH"}),
        ("gemini-2.5-pro", "medium", {"thinkingBudget": 8192}),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
    ],
)
def test_the_runs_settings_replace_an_agents_own_however_it_spells_them(model, effort, thinking):
    body = HI | {"generation_config": {"max_output_tokens": 9, "top_k": 3, "thinking_config": {"thinking_budget": 7}}}
    sampling = Sampling(max_tokens=5, reasoning_effort=effort, extra={"generationConfig": {"presencePenalty": 1}})
    sent = GEMINI.write_request(Request([ASK], sampling=sampling, native=Native("gemini", body)), model, False)
    config = {"maxOutputTokens": 5, "top_k": 3, "presencePenalty": 1, "thinkingConfig": thinking}
    assert sent == HI | {"generationConfig": config}


def test_results_without_ids_answer_the_calls_of_their_name_in_order():
    calls = [{"functionCall": {"name": name}} for name in "aba"]
    responses = {"b": {"error": "no"}, "a": {"rows": 1}}
    results = [{"function_response": {"name": name, "response": responses[name]}} for name in "baa"]
    contents = [*HI["contents"], {"role": "model", "parts": calls}, {"role": "user", "parts": results}]
    _, model, *answers = GEMINI.read_request({"contents": contents}).messages
    first, second, third = (call.id for call in model.tool_calls)
    assert [(answer.tool_call_id, answer.text, answer.is_error) for answer in answers] == [
        (second, "no", True),
        (first, '{"rows":1}', False),
        (third, '{"rows":1}', False),
    ]


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (answer({"text": "do"}, reason="MAX_TOKENS"), "length"),
        ({"candidates": [{"finishReason": "PROHIBITED_CONTENT"}]}, "refusal"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "refusal"),
        (answer(reason="MALFORMED_FUNCTION_CALL"), "malformed"),
        (answer({"text": "do"}, reason="OTHER"), "server"),
        (answer({"text": "do"}, reason="A_NEW_REASON"), "server"),
        (answer({"text": "do"}, reason="CONTINUATION"), "request"),
        ({"candidates": [{}]}, "server"),
    ],
)
def test_each_ending_is_a_finish_or_a_fault(body, outcome):
    try:
        ending = GEMINI.read_reply(body).finish
    except ProviderError as error:
        ending = error.fault
    assert ending == outcome


def test_a_refusal_that_names_the_conversation_never_gets_it_dropped(tmp_path):
    refusal = GEMINI.write_error(400, "Invalid JSON payload received. Unknown name \"x\" at 'contents[0].parts[0]'")[0]
    episode, calls = played(raw(refusal, 400), tmp_path)
    assert (episode.error.kind, len(calls)) == ("provider", 1)


async def test_the_wait_in_a_rate_limits_body_reaches_the_agent(gateway):
    import aiohttp

    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s"}
    limited = raw({"error": {"code": 429, "message": "Quota exceeded.", "details": [detail]}}, 429)
    async with gateway(limited, "gemini") as door, aiohttp.ClientSession() as session:
        url = f"{door.url}/v1beta/models/maker/any:7b:generateContent?key={door.token}"
        async with session.post(url, json=HI) as response:
            assert (response.status, response.headers["Retry-After"]) == (429, "1")
        async with session.post(url.replace(":generate", ":streamGenerate"), json=HI) as response:
            assert (response.status, "alt=sse" in await response.text()) == (400, True)
