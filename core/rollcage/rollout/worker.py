"""Holds a run's backends, and plays episodes on them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollcage.concurrency import uninterrupted
from rollcage.config.backends import Backends
from rollcage.config.schema import Config
from rollcage.errors import EnvError, Halted, RewardError, RolloutError, UsageError
from rollcage.gateway.gateway import overlaid
from rollcage.gateway.upstream import Upstream
from rollcage.records import Episode, Failure, Outcome, Sampling, Trace, dumps
from rollcage.rollout.doors import Servers
from rollcage.rollout.placements import Placements
from rollcage.rollout.rollout import Agent, kits_of, needs_sandbox
from rollcage.rollout.stage import blame, failure
from rollcage.sandbox.choice import Fleets, combined
from rollcage.tasks.marks import marked
from rollcage.tasks.spec import SandboxSpec
from rollcage.tasks.task import Task


class Worker:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.backends = Backends.of(config)
        self.upstream = Upstream(self.backends.provider, config.budget, self.backends.secrets(config))
        runtime = self.backends.runtime
        named = (str(config.runtime["type"]), runtime) if runtime else None
        self.fleets = Fleets(self.backends.sandbox_defaults, named)
        self.placements = Placements(self.backends.placements)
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
            placements=self.placements,
        )

    def admit(self, task: Task) -> None:
        """Raises `UsageError` for a task that could only fail."""
        if self.backends.reward:
            self.backends.reward.admit(task)
        elif not marked(type(task), "reward"):
            raise UsageError(
                f"{type(task).__name__} has no reward. Mark a method with @rc.reward, or name one with --reward."
            )
        if self.backends.placements or needs_sandbox(task, self.backends.harness, ()):
            spec, _ = combined(self.fleets.defaults, task.sandbox)
            orders = self.placements.admit(task, spec)
            if needs_sandbox(task, self.backends.harness, orders):
                self.fleets.for_spec(spec, kits_of(self._kit, orders))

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
            for owner in (self.fleets, self.placements.sandboxes, self.servers):
                stack.push_async_callback(_close, owner.close)
            for backend in self.backends.all():
                if backend is not self.backends.runtime:  # that starts with the first sandbox, if there is one
                    stack.push_async_callback(_close, backend.close)
                    await backend.start()
            yield

    async def play(
        self, task: Task, episode: Episode, model: str | None = None, sampling: Sampling | None = None
    ) -> None:
        """Fill in `episode`, which arrives as `cancelled` and stays so if it is cut short."""
        try:
            episode.task = task.model_dump(mode="json", warnings=False)
        except ValueError as error:
            _unrecordable(episode, error)
            return
        sampling = overlaid(self.config.sampling, sampling) if sampling else self.config.sampling
        agents = _Agents(partial(self._agent, episode=episode, model=model, sampling=sampling))
        try:
            _conclude(episode, await self.backends.env.run(_own_copy(task), agents))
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

    def line(self, episode: Episode) -> bytes:
        """The episode as it is stored."""
        try:
            line = dumps(episode)
        except ValueError as error:
            _unrecordable(episode, error)
            line = dumps(episode)
        if (clean := self.upstream.redact(line)) != line and episode.error:
            episode.error = Outcome.model_validate_json(clean).error
        return clean


@dataclass(frozen=True, slots=True)
class _Agents:
    make: Callable[[str], Agent]

    def __getitem__(self, name: str) -> Agent:
        return self.make(name)


def _unrecordable(episode: Episode, error: ValueError) -> None:
    episode.status, episode.reward, episode.task, episode.traces = "error", None, {}, []
    episode.error = Failure(kind="setup", phase="setup", message=f"the episode cannot be written as JSON: {error}")


async def _close(close: Callable[[], Awaitable[None]]) -> None:
    await uninterrupted(close())


def _own_copy(task: Task) -> Task:
    """A task is frozen, but its lists, dicts and private attributes are not, and rollouts must not meet in them."""
    plain = (str, int, float, bytes, type(None), SandboxSpec)
    if not task.__pydantic_private__ and all(isinstance(value, plain) for value in vars(task).values()):
        return task
    twin = task.model_copy()
    for values in (vars(twin), twin.__pydantic_private__ or {}):
        values.update({name: _own_containers(value) for name, value in values.items()})
    return twin


def _own_containers(value: Any) -> Any:
    """Other objects stay shared: a client or an index may be large, or impossible to copy."""
    if type(value) is dict:
        return {key: _own_containers(item) for key, item in value.items()}
    if type(value) is list:
        return [_own_containers(item) for item in value]
    return value.copy() if isinstance(value, set | dict | list | bytearray) else value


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
