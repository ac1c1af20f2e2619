"""Each maker's own SDK, as an agent that asks with a tool and an image, and answers the calls."""

import base64
import json
from contextlib import asynccontextmanager

import rollcage as rc

PICTURE = rc.Image.of(b"\x89PNG not really \xfb\xff\xfe")  # its base64 has characters that are not safe in a URL
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}}


class Chat:
    def __init__(self, url, **options):
        import openai

        self.sdk, self.client = openai, openai.AsyncOpenAI(base_url=f"{url}/v1", **options)
        self.history = self.opening()

    def opening(self):
        image = {"type": "image_url", "image_url": {"url": PICTURE.url}}
        return [{"role": "system", "content": "S"}, {"role": "user", "content": [{"type": "text", "text": "U"}, image]}]

    async def ask(self, stream):
        """Returns the text, each call's argument and the output tokens, and answers the calls."""
        tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
        asked = {"model": "any", "messages": self.history, "tools": tools, "temperature": 1}
        if stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            async with await self.client.chat.completions.create(**asked, stream=True) as chunks:
                async for chunk in chunks:
                    state.handle_chunk(chunk)
            reply = state.get_final_completion()
        else:
            reply = await self.client.chat.completions.create(**asked)
        message = reply.choices[0].message
        calls = message.tool_calls or []
        self.history += [message.model_dump(exclude_none=True, warnings=False)]
        self.history += [{"role": "tool", "tool_call_id": call.id, "content": "seen"} for call in calls]
        return message.content, [json.loads(c.function.arguments) for c in calls], reply.usage.completion_tokens


class Responses(Chat):
    def opening(self):
        image = {"type": "input_image", "image_url": PICTURE.url, "detail": "auto"}
        return [{"role": "user", "content": [{"type": "input_text", "text": "U"}, image]}]

    async def ask(self, stream):
        tools = [{"type": "function", "name": "look", "parameters": SCHEMA}]
        asked = {"model": "any", "instructions": "S", "input": self.history, "tools": tools, "temperature": 1}
        if stream:
            async with self.client.responses.stream(**asked) as events:
                reply = [event async for event in events][-1].response
            if reply.status == "failed":
                raise RuntimeError(reply.error.code, reply.error.message)
        else:
            reply = await self.client.responses.create(**asked)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        self.history += [{"type": "function_call_output", "call_id": call.call_id, "output": "seen"} for call in calls]
        return reply.output_text, [json.loads(call.arguments) for call in calls], reply.usage.output_tokens


class Anthropic:
    def __init__(self, url, **options):
        import anthropic

        self.sdk, self.client = anthropic, anthropic.AsyncAnthropic(base_url=url, **options)
        source = {"type": "base64", "media_type": "image/png", "data": PICTURE.url.partition(",")[2]}
        self.history = [
            {"role": "user", "content": [{"type": "text", "text": "U"}, {"type": "image", "source": source}]}
        ]

    async def ask(self, stream):
        tools = [{"name": "look", "input_schema": SCHEMA}]
        asked = {"model": "any", "system": "S", "messages": self.history, "tools": tools, "max_tokens": 50}
        if stream:
            async with self.client.messages.stream(**asked) as events:
                reply = await events.get_final_message()
        else:
            reply = await self.client.messages.create(**asked)
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "seen"} for call in calls]
        self.history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [call.input for call in calls], reply.usage.output_tokens


class Gemini:
    def __init__(self, url, api_key, max_retries):
        from google import genai

        options = {"base_url": url, "retry_options": {"attempts": max_retries + 1}}
        self._owner = genai.Client(api_key=api_key, http_options=options)  # which closes `aio` when it is collected
        self.sdk, self.client = genai, self._owner.aio
        declared = {"name": "look", "parameters": {"type": "OBJECT", "properties": {"at": {"type": "STRING"}}}}
        config = {"system_instruction": "S", "temperature": 1, "tools": [{"function_declarations": [declared]}]}
        self.chat = self.client.chats.create(model="any", config=config)
        image = base64.b64decode(PICTURE.url.partition(",")[2])
        self.next = ["U", genai.types.Part.from_bytes(data=image, mime_type="image/png")]

    async def ask(self, stream):
        if stream:
            chunks = [chunk async for chunk in await self.chat.send_message_stream(self.next)]
        else:
            chunks = [await self.chat.send_message(self.next)]
        calls = [call for chunk in chunks for call in chunk.function_calls or ()]
        results = [self.sdk.types.Part.from_function_response(name=c.name, response={"output": "seen"}) for c in calls]
        self.next = results or "again"
        text = "".join(part.text or "" for chunk in chunks for part in chunk.parts if not part.thought)
        usage = chunks[-1].usage_metadata
        return text, [call.args for call in calls], usage.candidates_token_count + usage.thoughts_token_count


@asynccontextmanager
async def connected(dialect, door, **options):
    kind = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}[dialect]
    agent = kind(door.url, **{"api_key": door.token, "max_retries": 0} | options)
    async with agent.client:
        yield agent
