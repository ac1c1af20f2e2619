"""One agent's attempt at one task, from set-up to score."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from rollcage.concurrency import call
from rollcage.config.backends import Backends
from rollcage.config.schema import Config
from rollcage.contracts import Conversation, Seat
from rollcage.errors import HarnessError, RewardError, RolloutError, SetupError, Stopped
from rollcage.gateway.gateway import Gateway
from rollcage.gateway.upstream import Upstream
from rollcage.records import Message, Trace
from rollcage.rollout.scoring import Scorer
from rollcage.rollout.stage import Stage
from rollcage.tasks.marks import marked
from rollcage.tasks.task import Task
from rollcage.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    config: Config
    backends: Backends
    upstream: Upstream
    traces: list[Trace]
    """The episode's. A trace joins it at once, so that a failed or cancelled rollout is on record too."""

    async def run(self, task: Task) -> Trace:
        trace = Trace(agent=self.name)
        with suppress(RolloutError):
            async with self._play(task, trace) as rollout:
                await rollout.send(task.prompt)
        return trace

    def start(self, task: Task) -> AbstractAsyncContextManager["Rollout"]:
        return self._play(task, Trace(agent=self.name))

    @asynccontextmanager
    async def _play(self, task: Task, trace: Trace) -> AsyncIterator["Rollout"]:
        self.traces.append(trace)
        config, backends, deadlines = self.config, self.backends, self.config.deadlines
        scorer = Scorer(task, trace, {"trace": trace})

        async with Stage(trace, "setup", SetupError, deadlines.setup):
            if type(task).setup is not Task.setup:
                await call(task.setup)
            tools = Toolbox(await _tools_of(task), deadlines.tool)

        async def stop_condition() -> str | None:
            if not scorer.has_stops:
                return None
            trace.state = tools.state()
            return await scorer.stop_condition()

        gateway = Gateway(trace, self.upstream, config.sampling, config.limits, stop_condition)
        async with AsyncExitStack() as harness:
            async with Stage(trace, "setup", HarnessError, deadlines.setup):
                seat = Seat(task.system_prompt, gateway.turn, tools)
                conversation = await harness.enter_async_context(backends.harness.open(seat))
            yield Rollout(trace, conversation, gateway, tools)
            async with Stage(trace, "agent", HarnessError):
                await harness.aclose()

        if not trace.error:  # an env may have caught the failure and gone on
            async with Stage(trace, "scoring", RewardError, deadlines.scoring):
                await scorer.score((config.reward.type, backends.reward) if config.reward and backends.reward else None)


@dataclass(frozen=True, slots=True)
class Rollout:
    trace: Trace
    _conversation: Conversation
    _gateway: Gateway
    _tools: Toolbox

    async def send(self, prompt: str | Sequence[Message]) -> str | None:
        trace, gateway = self.trace, self._gateway
        if gateway.stopped:
            return None
        messages = [Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt
        turns = len(trace.turns)
        async with Stage(trace, "agent", HarnessError):
            try:
                async with gateway.clock.running():
                    await self._conversation.send(messages)
            except Exception as error:
                # Whatever a harness makes of a refused or failed call, the gateway knows the cause.
                if not (gateway.stopped or gateway.failure or isinstance(error, Stopped)):
                    raise
            trace.state = self._tools.state()
            if stopped := gateway.verdict():
                trace.stop_reason = stopped
                return None
            if len(trace.turns) == turns:
                raise HarnessError("the agent ended its turn without calling the model")
        finish = trace.turns[-1].finish
        trace.stop_reason = finish if finish in ("length", "refusal") else "done"
        return trace.last_reply


async def _tools_of(task: Task) -> list[Any]:
    listed = [] if type(task).tools is Task.tools else list(await call(task.tools))
    own = [getattr(task, method) for method in marked(type(task), "tool")]
    return [*(tool for tool in own if tool not in listed), *listed]
