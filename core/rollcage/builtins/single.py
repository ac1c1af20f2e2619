"""The default env."""

import rollcage as rc
from rollcage.contracts import Agents, Env


class Single(Env):
    agents = ()

    async def run(self, task: rc.Task, agents: Agents) -> rc.Trace:
        return await agents["agent"].run(task)
