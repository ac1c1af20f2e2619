"""The least that any framework could spend: the same requests, with nothing checked or recorded."""

import asyncio
import json
import sys
from typing import Any

import aiohttp

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
ADD = {"name": "add", "description": "Add two integers.", "parameters": {"type": "object", "properties": NUMBERS}}


async def rollout(session: aiohttp.ClientSession, url: str, prompt: str, *, tools: bool) -> bool:
    messages: list[dict[str, Any]] = [{"role": "user", "content": prompt}]
    body = {
        "model": "scripted",
        "messages": messages,
        **({"tools": [{"type": "function", "function": ADD}]} if tools else {}),
    }
    while True:
        async with session.post(f"{url}/chat/completions", json=body) as response:
            message = (await response.json())["choices"][0]["message"]
        messages.append(message)
        if not message.get("tool_calls"):
            return bool(message["content"] == prompt)
        for call in message["tool_calls"]:
            result = sum(json.loads(call["function"]["arguments"]).values())
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})


async def main(url: str, tool_calls: int, rollouts: int) -> None:
    numbers = iter(range(rollouts))

    async def slot() -> int:
        return sum([await rollout(session, url, str(number), tools=tool_calls > 0) for number in numbers])

    async with aiohttp.ClientSession() as session:
        right = sum(await asyncio.gather(*(slot() for _ in range(32))))
    print(json.dumps({"scored": rollouts, "mean_reward": right / rollouts}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
