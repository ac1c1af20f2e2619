"""Look-ahead, as a rollout sees it: its episode may have begun before it has a slot."""

import asyncio
from contextvars import ContextVar
from typing import NamedTuple

from rollcage.contracts import Runtime
from rollcage.tasks.marks import marked, wants
from rollcage.tasks.spec import SandboxSpec
from rollcage.tasks.task import Task


class Admission(NamedTuple):
    """An episode's wait for its slot."""

    granted: asyncio.Future[None]
    is_chosen: bool
    """Whether the user has set `run.look_ahead`, and so accepts what it may cost."""

    async def wait(self) -> None:
        await asyncio.shield(self.granted)

    def allows(self, task: Task, spec: SandboxSpec, runtime: Runtime) -> bool:
        """Whether this rollout can be made ready beside the running ones, and take nothing that they count on."""
        can = runtime.capabilities
        if "isolation" not in can or spec.gpus or spec.compose or ("remote" in can and not self.is_chosen):
            return False
        stays_inside = type(task).setup is Task.setup or set(wants(type(task), "setup")) == {"sandbox"}
        return stays_inside and not marked(type(task), "teardown")

    def allows_setup(self, task: Task, spec: SandboxSpec) -> bool:
        """Whether the task's set-up may run meanwhile. One that starts a timer would change the score."""
        return self.is_chosen or bool(spec.reuse_setup) or type(task).setup is Task.setup


admission: ContextVar[Admission | None] = ContextVar("admission", default=None)
"""That of the current episode, if it was begun ahead of its slot."""
