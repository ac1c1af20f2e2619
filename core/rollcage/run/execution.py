"""Where a run's episodes are played: in this process, or by an executor."""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Protocol

from rollcage.concurrency import uninterrupted
from rollcage.config.backends import build
from rollcage.config.schema import Config, MixSettings
from rollcage.contracts import Executor, Redactor
from rollcage.errors import ExecutorError, UsageError
from rollcage.gateway.meter import Meter
from rollcage.records import Episode, Json, Outcome, Recording, Usage, dumps
from rollcage.records.codec import leaves
from rollcage.records.keys import ALONE, for_key, naming
from rollcage.rollout import checks
from rollcage.rollout.blame import as_rollout_error, failure
from rollcage.rollout.episodes import LocalPlayer, line_of, playing
from rollcage.rollout.groups import has_group_reward
from rollcage.rollout.roles import RunRoles, Shared, TasksetConfig
from rollcage.run.selection import Keyed
from rollcage.store.journal import Journal
from rollcage.store.log import parse
from rollcage.store.recordings import continued, was_cut_short
from rollcage.tasks.identity import content_digest
from rollcage.tasks.travel import job_for, packed

Record = Callable[[Outcome, bytes], None]
Play = Callable[[Keyed, int, Record], Coroutine[None, None, None]]
"""Plays a task's episode of this number. Once begun, it hands `record` the episode and its line, even if cancelled."""
Recordings = Callable[[Episode], Recording | None]
"""Gives what an episode that is about to be played goes on from, if anything."""

_SET_BY_THE_SERVER = {"model", "harness", "env", "agents", "reward", "runtime", "tools", "limits", "deadlines"}


class Execution(Protocol):
    """The place where a run's episodes are played, and the checks that it makes before they are."""

    meter: Meter
    redact: Redactor
    model: str
    served: Json | None
    """The config at the far end, where that has its own."""
    files_each: int
    """How many files and sockets an episode may hold open in this process."""

    def admit(self, item: Keyed) -> None: ...
    def can_look_ahead(self, item: Keyed) -> bool: ...
    def unused(self) -> str | None: ...
    def check(self) -> None: ...
    def resolved(self) -> Json: ...
    def running(self, folder: Path, recordings: Recordings) -> AbstractAsyncContextManager[Play]: ...


def execution_of(
    config: Config, executor: Executor | None, tasksets: Mapping[str, TasksetConfig], shared: Shared | None = None
) -> Execution:
    if executor:
        return DelegatedExecution(config, executor, tasksets, shared)
    return LocalExecution(config, tasksets, shared)


def executor_of(config: Config) -> Executor:
    assert config.executor
    return build(Executor, config.executor.type, config.executor.settings, "executor", ("type",))


def blank(item: Keyed, rollout: int, name: str | None = None, digest: str | None = None) -> Episode:
    """An episode that has not been played. Its id and its task's digest are made here unless they are given."""
    return Episode(
        id=name or os.urandom(12).hex(),
        task_key=item.key,
        task_digest=digest or content_digest(item.task),
        task={},
        rollout=rollout,
        status="cancelled",
        started=datetime.now(UTC),
    )


class LocalExecution:
    """An `Execution` in this process."""

    served: Json | None = None

    def __init__(self, config: Config, tasksets: Mapping[str, TasksetConfig], shared: Shared | None = None) -> None:
        self.roles = RunRoles(config, tasksets, shared)
        self._mains = {name: roles.main for name, roles in self.roles.by_taskset.items()}
        self.meter = self.roles.meter
        self.redact = self.roles.redact
        self.model = self.roles.main.backends.provider.config.name
        self.check = partial(checks.check_machine, self.roles)
        backends = [main.backends for main in self._mains.values()]
        has_sandboxes = any(each.harness.needs_sandbox or each.runtime or each.placements for each in backends)
        self.files_each = 8 if has_sandboxes else 1

    def admit(self, item: Keyed) -> None:
        checks.admit(for_key(self._mains, item.key), item.task)

    def can_look_ahead(self, item: Keyed) -> bool:
        main = for_key(self._mains, item.key)
        return "look_ahead" in main.backends.env.capabilities and main.needs_sandbox(item.task, ())

    def unused(self) -> str | None:
        return next(filter(None, (main.placements.unused() for main in self._mains.values())), None)

    def resolved(self) -> Json:
        return _joined(self.roles.config, {name: main.backends.resolved() for name, main in self._mains.items()})

    @asynccontextmanager
    async def running(self, folder: Path, recordings: Recordings) -> AsyncIterator[Play]:
        async with playing(self.roles, folder) as player:
            yield partial(self._play, player, Journal(folder), recordings)

    async def _play(
        self, player: LocalPlayer, journal: Journal, recordings: Recordings, item: Keyed, rollout: int, record: Record
    ) -> None:
        episode = blank(item, rollout)
        recording = recordings(episode)
        if recording:
            self.meter.add(recording.origin.spent)
        try:
            await player.play(item.task, episode, partial(journal.append, episode.id), recording=recording)
        finally:
            record(episode, line_of(episode, self.roles.redact))


class DelegatedExecution:
    """An `Execution` by an executor. A budget is checked between episodes, since their calls are made elsewhere."""

    files_each = 1

    def __init__(
        self, config: Config, executor: Executor, tasksets: Mapping[str, TasksetConfig], shared: Shared | None
    ) -> None:
        self._config = config
        self._configs = {name: taskset.config for name, taskset in tasksets.items()}
        self._executor = executor
        self._local = None if "own_config" in self._executor.capabilities else LocalExecution(config, tasksets)
        self._same_machine = None if "remote" in executor.capabilities else self._local
        self.meter = Meter(config.budget, batch=shared.meter if shared else None)
        self.model = self._local.model if self._local else "server"
        self.served: Json | None = None
        self.redact = self._local.redact if self._local else Redactor()
        self.redact.add(self._executor.secrets())

    def admit(self, item: Keyed) -> None:
        packed(item.task)
        if self._same_machine:
            self._same_machine.admit(item)

    def can_look_ahead(self, item: Keyed) -> bool:
        return False

    def unused(self) -> str | None:
        return self._same_machine.unused() if self._same_machine else None

    def check(self) -> None:
        if not self._config.taskset.get("id") and self._local:
            raise UsageError("Workers load the taskset for themselves, so name its file instead of handing it over.")
        for name, agent in (entry for config in self._configs.values() for entry in config.agents.items()):
            if agent.budget.tokens or agent.budget.cost:
                raise UsageError(
                    f"agents.{name}.budget cannot be kept across workers. Use its limits, or the run's budget."
                )
        self._executor.check()
        if self._same_machine:
            self._same_machine.check()

    def resolved(self) -> Json:
        as_given = {name: config.model_dump(mode="json") for name, config in self._configs.items()}
        tables = self._local.resolved() if self._local else _joined(self._config, as_given)
        tables["executor"] |= self._executor.config.model_dump(mode="json", by_alias=True)
        return tables

    @asynccontextmanager
    async def running(self, folder: Path, recordings: Recordings) -> AsyncIterator[Play]:
        tables = self.resolved()
        tables["run"]["output"] = None if "remote" in self._executor.capabilities else str(folder)  # for artifacts
        try:
            served = await self._executor.launch(tables)
            self.served = None if self._local else served
            job_settings = {ALONE: {}} if self._local else _settings_by_taskset(self._configs, served)
            yield partial(self._play, job_settings, Journal(folder), recordings)
        finally:
            await uninterrupted(self._executor.close())

    async def _play(
        self,
        job_settings: Mapping[str, Json],
        journal: Journal,
        recordings: Recordings,
        item: Keyed,
        rollout: int,
        record: Record,
    ) -> None:
        gap = False

        def write_journal(lines: bytes) -> None:
            nonlocal gap
            try:
                if not gap:  # later events would make no sense after one
                    journal.append(episode.id, self.redact(lines))
            except OSError:
                gap = True

        episode, line = blank(item, rollout), None
        outcome: Outcome = episode
        recording = recordings(episode)
        earlier_lines = sum(1 for _ in journal.lines(episode.id)) if recording else 0
        try:
            fields = {"id": episode.id, "task_key": item.key, "rollout": rollout, "recording": recording}
            job = job_for(item.task, in_group=has_group_reward(item.task), **fields, **for_key(job_settings, item.key))
            episode.task = job.task
            answer = await self._executor.play_with_journal(job, write_journal)
            outcome = parse(answer, Outcome)
            if (outcome.task_key, outcome.rollout) != (item.key, rollout) or b"\n" in answer:
                raise ExecutorError("it sent back something other than this episode")
            line = answer
        except Exception as error:
            lost = ExecutorError(str(error), fatal=True) if isinstance(error, UsageError) else error
            outcome, episode.status = episode, "error"
            episode.error = failure(as_rollout_error(lost, ExecutorError), "agent", acted=False)
        finally:
            if was_cut_short(outcome) and not (outcome.usage.tokens or outcome.origin):
                lines = islice(journal.lines(episode.id), earlier_lines, None)
                if so_far := continued(recording, lines):
                    outcome, line = _with_traces(episode, outcome, so_far), None
            self.meter.add(outcome.spent)
            record(outcome, self.redact(line or dumps(episode)))


def _with_traces(episode: Episode, outcome: Outcome, so_far: Recording) -> Episode:
    """An episode that its worker did not send back keeps what its journal has, for `resume`."""
    episode.status, episode.error = outcome.status, outcome.error
    episode.traces, episode.origin = so_far.traces, so_far.origin
    episode.usage = sum((trace.usage for trace in so_far.traces), Usage())
    return episode


def _joined(config: Config, tasksets: Mapping[str, Json]) -> Json:
    """The tables of a whole config, from those of each of its tasksets."""
    if ALONE in tasksets:
        return tasksets[ALONE]
    first = next(iter(tasksets.values()))
    tables = config.model_dump(mode="json") | {"model": first["model"], "observers": first["observers"]}
    for name, own in tasksets.items():
        tables["mix"][name] |= {key: table for key, table in own.items() if key in MixSettings.model_fields}
    return tables


def _settings_by_taskset(configs: Mapping[str, Config], served: Json) -> dict[str, Json]:
    theirs = served.get("mix") or {ALONE: {}}
    if configs.keys() - theirs.keys():
        plays = "one taskset, and no mix" if ALONE in theirs else f"a mix of {', '.join(theirs)}"
        raise UsageError(f"The server plays {plays}. Give this run the same tasksets, under the same names.")
    settings = {}
    for name, config in configs.items():
        with naming(name):
            settings[name] = _job_settings(config, served | theirs[name])
    return settings


def _job_settings(config: Config, served: Json) -> Json:
    """A job can name a model and sampling. Any other setting that is given here must be the server's already."""
    if config.observers:
        raise UsageError("observers are the server's to set, since they run where episodes are played.")
    theirs, untouched = dict(leaves(served)), dict(leaves(Config().model_dump(mode="json")))
    for key, value in leaves(config.model_dump(mode="json", include=_SET_BY_THE_SERVER)):
        spellings = (str(theirs.get(key)), dumps(theirs.get(key)).decode())
        if key != "model.name" and value not in (untouched.get(key), theirs.get(key), *spellings):
            raise UsageError(f"{key} is the server's to set, and it has {theirs.get(key)!r}.")
    name = config.model.get("name")
    return {"sampling": config.sampling, "model": None if name == theirs.get("model.name") else name}
