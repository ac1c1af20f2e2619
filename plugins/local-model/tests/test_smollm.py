"""The default model itself, from Hugging Face."""

import asyncio
import os

import pytest

from rollcage.errors import ProviderError, UsageError
from rollcage.records import Message, Request, Sampling, ToolSpec
from rollcage_local_model.provider import DEFAULT_MODEL


@pytest.fixture
async def smollm(running):
    try:
        async with running() as provider:
            yield provider
    except UsageError as error:
        if "could not be downloaded" not in str(error) or os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def cache():
    """The user's own, so that the model is fetched and converted only once."""


async def test_it_answers_ends_its_turn_and_takes_no_tools(smollm):
    def ask(question, tools=()):
        return smollm.complete(Request([Message(role="user", content=question)], tools, Sampling(max_tokens=40)))

    france, japan = await asyncio.gather(
        ask("What is the capital of France?"), ask("In one short sentence, what is the capital city of Japan?")
    )
    assert "Paris" in france.message.text
    assert "Tokyo" in japan.message.text
    assert (france.finish, france.model) == ("stop", DEFAULT_MODEL)
    im_start, im_end = 1, 2
    assert (france.tokens.prompt_ids[0], france.tokens.completion_ids[-1]) == (im_start, im_end)
    assert len(france.tokens.logprobs) == france.usage.output_tokens
    with pytest.raises(ProviderError, match="no place for tools"):
        await ask("Add 1 and 2.", [ToolSpec(name="add", parameters={"type": "object"})])
