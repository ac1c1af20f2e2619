"""Serves mini-swe-agent over the Agent Client Protocol. It is copied into the kit, and runs in the sandbox.

Its argument is the file of settings that the harness has written.
"""

import json
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import builtin_config_dir
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

Json = dict[str, Any]

_CONFIGS = {"mini": "mini.yaml", "swebench": "benchmarks/swebench.yaml"}
_SESSION = "mini"
_INTERNAL_ERROR = -32603
_ALIVE = {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": ""}}


class Shell(LocalEnvironment):  # type: ignore[misc]
    """The local environment, with the `interpreter` that a config names for mini-swe-agent's own containers."""

    def __init__(self, table: Json, on_command: Callable[[], None]) -> None:
        super().__init__(**(table | {"cwd": ""}))  # the work folder
        self._interpreter = table.get("interpreter")
        self._on_command = on_command
        if self._interpreter and not shutil.which(self._interpreter[0]):
            sys.exit(f"These prompts of mini-swe-agent need {self._interpreter[0]}, which the image lacks.")

    def execute(self, action: Json) -> Any:
        self._on_command()
        if self._interpreter:
            action = action | {"command": "exec " + shlex.join([*self._interpreter, str(action["command"])])}
        return super().execute(action)


def make_agent(settings: Json, on_command: Callable[[], None]) -> DefaultAgent:
    config = yaml.safe_load((builtin_config_dir / _CONFIGS[settings["prompts"]]).read_text("utf-8"))
    # The gateway takes any name. By a real one, LiteLLM would change the request or choose another API.
    model = config["model"] | {"model_name": "openai/rollcage", "cost_tracking": "ignore_errors"}
    model["model_kwargs"] |= settings["client"]
    # Rollcage has the limits. At one of the agent's own, a rollout that was cut short would pass for finished.
    agent = config["agent"] | {"step_limit": 0, "cost_limit": 0}
    if settings["system_prompt"]:
        agent["system_template"] += "\n{{ system_prompt }}"  # as a value, so that it is not read as a template
    return DefaultAgent(LitellmModel(**model), Shell(config["environment"], on_command), **agent)


class Server:
    """One session, which takes one prompt."""

    def __init__(self, settings: Json, output: TextIO) -> None:
        self._output = output
        self._system_prompt = settings["system_prompt"]
        self._agent = make_agent(settings, self._report_progress)

    def answer(self, request: Json) -> None:
        try:
            self._send(id=request["id"], result=self._result(request["method"], request["params"]))
        except Exception as error:  # it stays alive, so that the servers it started are there for the rewards
            traceback.print_exc()
            self._send(id=request["id"], error={"code": _INTERNAL_ERROR, "message": f"{type(error).__name__}: {error}"})

    def _result(self, method: str, params: Json) -> Json:
        if method == "initialize":
            return {"protocolVersion": 1}
        if method == "session/new":
            return {"sessionId": _SESSION}
        if self._agent.messages:
            raise ValueError("mini-swe-agent takes only one turn of the user's")
        task = "\n\n".join(block["text"] for block in params["prompt"])
        self._agent.run(task, system_prompt=self._system_prompt)
        return {"stopReason": "end_turn"}

    def _report_progress(self) -> None:
        self._send(method="session/update", params={"sessionId": _SESSION, "update": _ALIVE})

    def _send(self, **message: Any) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._output, flush=True)


def main() -> None:
    # The protocol moves to streams of its own, which neither the agent's commands nor LiteLLM's notices can touch.
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "w") as output:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        server = Server(json.loads(Path(sys.argv[1]).read_bytes()), output)
        for request in map(json.loads, requests):
            if "id" in request:
                server.answer(request)


if __name__ == "__main__":
    main()
