"""One agent's attempt at one task, from set-up to score."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from rollcage.concurrency import call
from rollcage.config.backends import Backends
from rollcage.config.schema import Config
from rollcage.contracts import Conversation, Harness, Kit, Packed, Seat, Site
from rollcage.errors import HarnessError, RewardError, RolloutError, SandboxError, SetupError, Stopped, ToolServerError
from rollcage.gateway.gateway import Gateway
from rollcage.gateway.upstream import Upstream
from rollcage.records import Episode, Message, Sampling, Trace
from rollcage.rollout.doors import Doors, Servers
from rollcage.rollout.placements import Order, Placements, instances
from rollcage.rollout.scoring import Scorer
from rollcage.rollout.stage import Stage
from rollcage.sandbox.choice import Fleets, combined
from rollcage.sandbox.fleet import Berth
from rollcage.tasks.marks import asks_for_sandbox, marked, wants
from rollcage.tasks.task import Task
from rollcage.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    config: Config
    backends: Backends
    upstream: Upstream
    fleets: Fleets
    servers: Servers
    kit: Kit | None
    placements: Placements
    episode: Episode
    model: str | None
    sampling: Sampling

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
        self.episode.traces.append(trace)  # at once, so that a failed or cancelled rollout is on record too
        config, harness, deadlines = self.config, self.backends.harness, self.config.deadlines
        async with Stage(trace, "setup", SetupError, deadlines.setup):
            local, orders = self.placements.split(await _tools_of(task))
            tools = Toolbox([*harness.tools(), *local], deadlines.tool)

        async with AsyncExitStack() as stack:
            wanted = tools.needs_sandbox or needs_sandbox(task, harness, orders)
            berth = await self._provision(task, trace, kits_of(self.kit, orders), stack) if wanted else None
            sandbox = tools.sandbox = berth.sandbox if berth else None
            for order in orders:
                async with Stage(trace, "provision", ToolServerError, deadlines.provision):
                    site = Site(
                        self.episode.id, order.toolset, sandbox, _packed(berth, order.kit), self.placements.sandboxes
                    )
                    tools.attach(order.name, await stack.enter_async_context(order.placement.open(site)))
            if berth or type(task).setup is not Task.setup:
                async with Stage(trace, "setup", SetupError, deadlines.setup):
                    await _set_up(task, berth)

            scorer = Scorer(task, trace, sandbox, tools, deadlines.scoring)
            gateway = Gateway(trace, self.upstream, self.sampling, config.limits, scorer.stop_condition, self.model)
            async with AsyncExitStack() as seated:
                doors = Doors(self.servers, gateway, tools, sandbox, await seated.enter_async_context(AsyncExitStack()))
                model, kit = self.model or self.servers.model, _packed(berth, self.kit)
                seat = Seat(model, task.system_prompt, gateway.turn, tools, sandbox, doors, kit)
                async with Stage(trace, "setup", HarnessError, deadlines.setup):
                    conversation = await seated.enter_async_context(harness.open(seat))
                yield Rollout(trace, conversation, gateway, tools)
                async with Stage(trace, "agent", HarnessError):
                    await seated.aclose()

            if not trace.error:  # an env may have caught the failure and gone on
                async with Stage(trace, "scoring", RewardError, deadlines.scoring):
                    reward = self.backends.reward
                    await scorer.score((config.reward.type, reward) if config.reward and reward else None)

    async def _provision(self, task: Task, trace: Trace, kits: Sequence[Kit], stack: AsyncExitStack) -> Berth:
        async with Stage(trace, "provision", SandboxError, self.config.deadlines.provision):
            spec, notes = combined(self.fleets.defaults, task.sandbox)
            trace.notes += notes
            trace.runtime, fleet = self.fleets.for_spec(spec, kits)
            return await stack.enter_async_context(fleet.open(spec, kits))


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
            if self._tools.failure:
                raise self._tools.failure
            trace.state = await self._tools.state()
            if stopped := gateway.verdict():
                trace.stop_reason = stopped
                return None
            if len(trace.turns) == turns:
                raise HarnessError("the agent ended its turn without calling the model")
        finish = trace.turns[-1].finish
        trace.stop_reason = finish if finish in ("length", "refusal") else "done"
        return trace.last_reply


async def _tools_of(task: Task) -> list[Any]:
    listed = [] if type(task).tools is Task.tools else instances(await call(task.tools))
    own = [getattr(task, method) for method in marked(type(task), "tool")]
    return [*(tool for tool in own if tool not in listed), *listed]


async def _set_up(task: Task, berth: Berth | None) -> None:
    if type(task).setup is not Task.setup:
        await call(task.setup, **dict.fromkeys(wants(type(task), "setup"), berth and berth.sandbox))
    if berth:
        await berth.end_setup()


def _packed(berth: Berth | None, kit: Kit | None) -> Packed | None:
    return berth.kits[kit] if berth and kit else None


def kits_of(harness: Kit | None, orders: Sequence[Order]) -> list[Kit]:
    return [kit for kit in [harness, *(order.kit for order in orders)] if kit]


def needs_sandbox(task: Task, harness: Harness, orders: Sequence[Order]) -> bool:
    """As far as can be told without looking at each tool."""
    asked = harness.needs_sandbox or task.sandbox is not None or asks_for_sandbox(type(task))
    return asked or any(order.placement.needs_sandbox for order in orders)
