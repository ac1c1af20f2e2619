"""Holds a run's backends, and plays episodes on them."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from rollcage.concurrency import uninterrupted
from rollcage.config.backends import Backends
from rollcage.config.schema import Config
from rollcage.contracts import Backend
from rollcage.errors import EnvError, Halted, RewardError, RolloutError, UsageError
from rollcage.gateway.upstream import Upstream
from rollcage.records import Episode, Trace
from rollcage.rollout.doors import Servers
from rollcage.rollout.rollout import Agent, needs_sandbox
from rollcage.rollout.stage import blame, failure
from rollcage.sandbox.choice import Fleets, combined
from rollcage.tasks.marks import marked
from rollcage.tasks.task import Task


class Worker:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.backends = Backends.of(config)
        self.upstream = Upstream(self.backends.provider, config.budget)
        runtime = self.backends.runtime
        named = (str(config.runtime["type"]), runtime) if runtime else None
        self.fleets = Fleets(self.backends.sandbox_defaults(config), named)
        self.servers = Servers(self.backends.provider.config.model or self.backends.provider.config.name)
        self._kit = self.backends.harness.kit()
        self._agent = partial(
            Agent,
            config=config,
            backends=self.backends,
            upstream=self.upstream,
            fleets=self.fleets,
            servers=self.servers,
            kit=self._kit,
        )

    def admit(self, task: Task) -> None:
        """Raises `UsageError` for a task that could only fail."""
        if self.backends.reward:
            self.backends.reward.admit(task)
        elif not marked(type(task), "reward"):
            raise UsageError(
                f"{type(task).__name__} has no reward. Mark a method with @rc.reward, or name one with --reward."
            )
        if needs_sandbox(task, self.backends.harness):
            self.fleets.for_spec(combined(self.fleets.defaults, task.sandbox)[0], self._kit)

    def check(self) -> None:
        """Raises `UsageError` for what this machine lacks."""
        for backend in self.backends.all():
            backend.check()
        provider = self.backends.provider
        if (self.config.limits.cost or self.config.budget.cost) and not (
            provider.config.price or provider.knows_price()
        ):
            raise UsageError(
                f"A limit on cost needs the price of {provider.config.name}, which is not known. "
                "Set model.price.input and model.price.output, in dollars for a million tokens."
            )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for backend in self.backends.all():
                if backend is not self.backends.runtime:  # that starts with the first sandbox, if there is one
                    stack.push_async_callback(_close, backend)
                    await backend.start()
            stack.push_async_callback(_close, self.servers)
            stack.push_async_callback(_close, self.fleets)
            yield

    async def play(self, task: Task, episode: Episode) -> None:
        """Fill in `episode`, which arrives as `cancelled` and stays so if it is cut short."""
        agents = _Agents(self._agent, episode)
        try:
            _conclude(episode, await self.backends.env.run(task, agents))
        except Halted:
            pass
        except Exception as error:
            traced = [trace.error for trace in episode.traces if trace.error and isinstance(error, RolloutError)]
            episode.status = "error"
            episode.error = traced[-1] if traced else failure(blame(error, EnvError), "agent")
        finally:
            for trace in episode.traces:
                episode.usage += trace.usage
                for name, seconds in trace.seconds.items():
                    episode.seconds[name] = episode.seconds.get(name, 0) + seconds


@dataclass(frozen=True, slots=True)
class _Agents:
    make: Callable[..., Agent]
    episode: Episode

    def __getitem__(self, name: str) -> Agent:
        return self.make(name, traces=self.episode.traces)


async def _close(resource: Backend | Fleets | Servers) -> None:
    await uninterrupted(resource.close())


def _conclude(episode: Episode, trace: Trace) -> None:
    episode.stop_reason = trace.stop_reason
    if trace.error:
        episode.status, episode.error = "error", trace.error
        return
    if (reward := trace.reward) is None:
        raise RewardError("the env returned a trace that has no reward")
    episode.status, episode.reward = "scored", reward
    episode.rewards = {name: score.value for name, score in trace.rewards.items()}
    episode.metrics = trace.metrics
