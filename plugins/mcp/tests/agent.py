"""A user's own agent, with nothing but the standard library: Chat Completions, a shell, and the task's tools."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

env, home = os.environ, Path(os.environ["ROLLCAGE_HOME"])


def post(url, token, body):
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def mcp(method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return post(env["ROLLCAGE_MCP_URL"], env["ROLLCAGE_MCP_TOKEN"], body)["result"]


def answer(name, arguments):
    if name == "shell":
        return subprocess.run(arguments["command"], shell=True, capture_output=True, text=True).stdout
    return mcp("tools/call", name=name, arguments=arguments)["content"][0]["text"]


functions = [
    {"name": "shell"},
    *({"name": t["name"], "parameters": t["inputSchema"]} for t in mcp("tools/list")["tools"]),
]
memory = home / "memory.json"
messages = (
    json.loads(memory.read_text())
    if memory.exists()
    else [{"role": "system", "content": (home / "system_prompt").read_text()}]
)
messages.append({"role": "user", "content": sys.stdin.buffer.read().decode()})
while messages[-1]["role"] != "assistant":
    body = {
        "model": "any",
        "messages": messages,
        "temperature": 1,
        "tools": [{"type": "function", "function": f} for f in functions],
    }
    messages.append(
        post(env["OPENAI_BASE_URL"] + "/chat/completions", env["OPENAI_API_KEY"], body)["choices"][0]["message"]
    )
    for call in messages[-1].get("tool_calls") or ():
        result = answer(call["function"]["name"], json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
memory.write_text(json.dumps(messages))
