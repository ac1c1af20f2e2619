"""`reuse_setup`: a task's first rollout runs its set-up, and then each starts from a snapshot of the result.

Where a snapshot could not stand for the set-up, each rollout runs that as usual, and its trace says why.
"""

import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib import resources
from pathlib import PurePath
from typing import Any

from rollcage.contracts import Kit
from rollcage.errors import SandboxError
from rollcage.provision.provisioner import Provisioner, SandboxLease
from rollcage.provision.setups import Setup, Snapshot
from rollcage.records import Json, Trace, loads
from rollcage.rollout.placements import ToolPlan
from rollcage.sandbox.guest import MARK
from rollcage.sandbox.sandbox import Sandbox, forwarded_ports
from rollcage.tasks.marks import marked, wants
from rollcage.tasks.spec import SandboxSpec
from rollcage.tasks.task import Task

log = logging.getLogger(__name__)

_SURVEY_SECONDS = 120
_PLAIN = (str, bytes, int, float, type(None), PurePath)


class SetupReuse:
    """One rollout's share in its task's set-up."""

    def __init__(self, task: Task, trace: Trace, provisioner: Provisioner, key: Hashable, setup: Setup) -> None:
        self.took_snapshot = False
        self._key = key
        self._task = task
        self._trace = trace
        self._provisioner = provisioner
        self._setup = setup
        self._is_first = not setup.settled.is_set()
        self._before: tuple[Json, Json, int, str] | None = None

    @asynccontextmanager
    async def open(self, spec: SandboxSpec, kits: Sequence[Kit]) -> AsyncIterator[SandboxLease]:
        snapshot, opened = self._setup.snapshot, False
        try:
            async with self._provisioner.open(spec, kits, snapshot) as lease:
                opened = True
                yield lease
        except SandboxError:
            self._setup.spoiled |= bool(snapshot) and not opened
            raise

    def keeping_snapshot(self) -> AbstractAsyncContextManager[Setup]:
        return self._provisioner.setups.using(self._key)

    async def set_up(self, lease: SandboxLease, run_setup: Callable[[], Awaitable[object]]) -> None:
        """Leave the sandbox as `run_setup` would."""
        sandbox = lease.sandbox
        if self._setup.snapshot:
            _apply(self._setup.snapshot, sandbox)
            if lease.proxy_port != self._setup.snapshot.proxy_port:
                self._trace.note("its proxy is not at the address that set-up saw (reuse_setup)")
            return
        if self._is_first:
            try:
                self._before = await _survey(lease), _settings(sandbox), forwarded_ports(sandbox), _state(self._task)
            except _Obstacle as obstacle:
                self._give_up(str(obstacle))
        await run_setup()

    async def settle(self, lease: SandboxLease) -> None:
        """After set-up: take the snapshot, if that is this rollout's part."""
        if self._before:
            try:
                changes = await self._changes(lease, *self._before)
                reference, size = await self._provisioner.save_setup(lease.sandbox.name)
            except _Obstacle as obstacle:
                self._give_up(str(obstacle))
            except SandboxError as error:  # a sandbox that has died is noticed in the usual way
                self._give_up(f"no snapshot could be taken: {error}")
            else:
                self._setup.snapshot = Snapshot(reference, size, changes, lease.proxy_port)
                self._setup.settled.set()
                self.took_snapshot = True
        if self._setup.obstacle:
            self._trace.note(_explained(self._setup.obstacle))

    async def _changes(self, lease: SandboxLease, things: Json, settings: Json, ports: int, state: str) -> Json:
        """What set-up changed in the sandbox's settings. Raises `_Obstacle` if it did what a copy cannot hold."""
        sandbox = lease.sandbox
        if _state(self._task) != state:
            raise _Obstacle("it changed the task's own attributes")
        if forwarded_ports(sandbox) != ports:
            raise _Obstacle("it forwarded a port")
        now = await _survey(lease)
        for key in [*now, *things]:
            if key not in now or key not in things:
                raise _Obstacle(f"it {(things | now)[key]}")
        after = _settings(sandbox)
        changes = {key: after.get(key) for key in settings | after if after.get(key) != settings.get(key)}
        if sandbox.name in str(changes):
            raise _Obstacle("it put the sandbox's own name or path in a variable")
        return changes

    def _give_up(self, obstacle: str) -> None:
        _warn(type(self._task).__name__, obstacle)
        self._setup.obstacle = obstacle
        self._setup.settled.set()


class _Obstacle(Exception):
    """The reason why a snapshot cannot stand for a set-up."""


@asynccontextmanager
async def reusing_setup(
    task: Task,
    task_key: str,
    trace: Trace,
    provisioner: Provisioner,
    spec: SandboxSpec,
    kits: Sequence[Kit],
    placed: Sequence[ToolPlan],
) -> AsyncIterator[SetupReuse | None]:
    """Waits while another rollout runs this task's set-up. Yields None where there is nothing to share."""
    if type(task).setup is Task.setup:
        yield None
    elif obstacle := _known_obstacle(task, provisioner, spec, placed):
        _warn(type(task).__name__, obstacle)
        trace.note(_explained(obstacle))
        yield None
    else:
        key = type(task), task_key, _state(task), repr(vars(spec)), *map(id, kits)
        async with provisioner.setups.using(key) as setup:
            yield SetupReuse(task, trace, provisioner, key, setup)


def _known_obstacle(task: Task, provisioner: Provisioner, spec: SandboxSpec, placed: Sequence[ToolPlan]) -> str | None:
    """What can be told before the set-up has run."""
    if "reuse_setup" not in provisioner.runtime.capabilities:
        return "its runtime takes no snapshots"
    if spec.compose:
        return "a snapshot holds no Compose services"
    if set(wants(type(task), "setup")) != {"sandbox"}:
        return "it works on more than the sandbox"
    if marked(type(task), "teardown"):
        return "the task has a teardown, which counts on a set-up of its own"
    if any(plan.placement.needs_sandbox for plan in placed):
        return "a tool server runs in the sandbox before it"
    for name, value in (task.__pydantic_private__ or {}).items():
        if not _is_plain(value):
            return f"it might change the task's {name}, which is not plain data"
    return None


def _state(task: Task) -> str:
    """All that a task holds, at any depth. The dump has what a field's own `repr` leaves out."""
    return repr([vars(task), task.__pydantic_private__, task.model_dump(warnings=False)])


def _is_plain(value: Any) -> bool:
    """Whether `own_copy` copies all of it that can change."""
    if type(value) is dict:
        return all(map(_is_plain, value.values()))
    if type(value) is list:
        return all(map(_is_plain, value))
    if isinstance(value, tuple | set | frozenset):
        return all(isinstance(item, _PLAIN) for item in value)
    return isinstance(value, _PLAIN)


async def _survey(lease: SandboxLease) -> Json:
    sandbox = lease.sandbox
    source = resources.files("rollcage.sandbox").joinpath("survey.py").read_text()
    arguments = [f"{MARK}={sandbox.name}/", "isolated" if lease.isolated else "shared"]
    user = "root" if sandbox.has_users else None
    command = [*sandbox.python, "-I", "-S", "-c", source, *arguments]
    result = await sandbox.exec(command, cwd="/", user=user, timeout=_SURVEY_SECONDS, max_output=100 << 20)
    if result.exit_code:
        raise _Obstacle(f"the sandbox cannot be surveyed: {result.stderr.strip()[-200:]}")
    things: Json = loads(result.stdout_bytes)
    return things


def _settings(sandbox: Sandbox) -> Json:
    """Its attributes that a set-up may change. The key of a variable begins with `$`."""
    return {"workdir": sandbox.workdir, "user": sandbox.user} | {f"${name}": sandbox.env[name] for name in sandbox.env}


def _apply(snapshot: Snapshot, sandbox: Sandbox) -> None:
    for key, value in snapshot.changes.items():
        if not key.startswith("$"):
            setattr(sandbox, key, value)
        elif value is None:
            sandbox.env.pop(key[1:], None)
        else:
            sandbox.env[key[1:]] = str(value)


def _explained(obstacle: str) -> str:
    return f"set-up ran for each rollout despite reuse_setup, because {obstacle}"


@functools.lru_cache(maxsize=64)
def _warn(kind: str, obstacle: str) -> None:
    """Once for each kind of task and reason, and not for each of its tasks."""
    log.warning("%s: %s.", kind, _explained(obstacle))
