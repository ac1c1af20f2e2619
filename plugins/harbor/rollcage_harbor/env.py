"""The env `harbor`: each step's set-up, the agent's turn, and what must happen before the tests."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from pydantic import Field

import rollcage as rc
from rollcage.contracts import Agents, Env, Rollout, Settings
from rollcage.errors import RolloutError, SandboxError, SetupError, UsageError
from rollcage_harbor import leftovers, logs, shell, variables
from rollcage_harbor.schema import Hook
from rollcage_harbor.task import STEP, HarborTask, Step, UnfitTask

SETUP_SECONDS = 1800


class Harbor(Env):
    """An env that plays a Harbor task's steps, and grades each with its tests."""

    class Config(Settings):
        allow: list[str] = Field(default_factory=list)
        """The variables of this machine that a task may ask for with `${VAR}`."""
        pause_leftovers: bool = True
        """Whether what the agent left running, servers aside, stands still while tests share its sandbox."""

    config: Config
    agents = ()
    capabilities = frozenset({"look_ahead"})

    def secrets(self) -> Sequence[str]:
        return list(filter(None, self._allowed().values()))

    def _allowed(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.config.allow if name in os.environ}

    def admit(self, task: rc.Task) -> None:
        if isinstance(task, UnfitTask):
            raise UsageError(task.problem)
        if not isinstance(task, HarborTask):
            raise UsageError("the env harbor plays only Harbor tasks.")
        allowed = self._allowed()
        for table in (task.env, *(step.verifier.env for step in task.steps)):
            variables.resolved(table, allowed)
        for server in task.servers:
            variables.headers(server.headers, allowed)

    def has_several_user_turns(self, task: rc.Task) -> bool:
        return isinstance(task, HarborTask) and len(task.steps) > 1

    async def run(self, task: rc.Task, agents: Agents) -> rc.Trace:
        assert isinstance(task, HarborTask)
        async with agents["agent"].start(task.allowing(self._allowed())) as rollout, _keeping_logs(rollout):
            assert rollout.sandbox
            if task.unhonoured:
                rollout.trace.note(f"not honoured: {', '.join(task.unhonoured)}")
            keep_tests = (await shell.as_root(rollout.sandbox, "test -d /tests")).ok  # they are the image's own
            paused: set[int] = set()
            for step in task.steps:
                paused = await self._attempt(step, rollout, rollout.sandbox, paused)
                if not (keep_tests or step.verifier.grader):
                    await shell.as_root(rollout.sandbox, "rm -rf /tests")
                if step is task.steps[-1] or not await self._grade(step, rollout):
                    break
                if not step.verifier.grader:
                    keep_tests = False
                    await shell.as_root(rollout.sandbox, "rm -rf /tests /logs/verifier/*")
                await leftovers.signal(rollout.sandbox, "CONT", paused)
        return rollout.trace

    async def _attempt(self, step: Step, rollout: Rollout, sandbox: rc.Sandbox, earlier: set[int]) -> set[int]:
        """Returns the processes that have been paused, in this step or `earlier`."""
        await _prepare(step, sandbox)
        guarded = self.config.pause_leftovers and not step.verifier.grader
        running = await leftovers.running(sandbox) if guarded else {}
        before = {pid for pid, process in running.items() if earlier.isdisjoint(process.lineage)}
        await rollout.send(step.instruction, seconds=step.seconds)
        for hook in step.collect:
            await _collect(hook, sandbox, rollout.trace)
        paused = await leftovers.pause(sandbox, before) if guarded else {}
        if paused:
            names = ", ".join(sorted(set(paused.values())))
            rollout.trace.note(f"paused during the tests (env.pause_leftovers): {names:.200}")
        return earlier | paused.keys()

    async def _grade(self, step: Step, rollout: Rollout) -> bool:
        """Returns whether the task goes on."""
        async with rollout.grader(rc.SandboxSpec(artifacts=step.artifacts, grader=step.verifier.grader)) as sandbox:
            verdict = await step.verifier.run(sandbox, self._allowed(), rollout.trace, step.name)
        if verdict.cause:
            rollout.trace.note(f"in the step {step.name}, {verdict.cause}")
        step.record(verdict.rewards, rollout.trace)
        return step.passed(verdict.rewards)


@asynccontextmanager
async def _keeping_logs(rollout: Rollout) -> AsyncIterator[None]:
    """Keep `/logs/agent` after the block, above all if the agent has crashed in it."""
    assert rollout.sandbox
    try:
        yield
    except RolloutError:
        with suppress(SandboxError):
            await logs.keep(rollout.sandbox, "/logs/agent", rollout.trace, "agent")
        raise
    await logs.keep(rollout.sandbox, "/logs/agent", rollout.trace, "agent")


async def _prepare(step: Step, sandbox: rc.Sandbox) -> None:
    if step.name:
        sandbox.env[STEP] = step.name
    if step.files:
        await sandbox.upload(step.files, ".", user=shell.root(sandbox))
        if (step.files / "setup.sh").exists():
            ran = await shell.run(sandbox, '"${BASH:-sh}" ./setup.sh', timeout=SETUP_SECONDS)
            if not ran.ok:
                raise SetupError(f"setup.sh of the step {step.name} failed: {ran.output}")
    await shell.wait_until_healthy(sandbox, step.healthcheck, None)


async def _collect(hook: Hook, sandbox: rc.Sandbox, trace: rc.Trace) -> None:
    """A failure is only noted: an error here would let an agent escape its score."""
    place = sandbox if hook.service == "main" else await sandbox.service(hook.service)
    try:
        ran = await shell.run(place, hook.command, user=hook.user, timeout=hook.timeout_sec)
    except OSError as error:  # the work folder cannot be entered
        ran = shell.Ran(ok=False, timed_out=False, output=str(error))
    if not ran.ok:
        trace.note(f"the collect hook `{hook.command:.200}` failed in {hook.service}: {ran.output[-200:]}")
