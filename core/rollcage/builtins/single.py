"""The default env."""

import rollcage as rc
from rollcage.contracts import Agents, Env


class Single(Env):
    """An env in which one agent plays the task once."""

    agents = ()
    capabilities = frozenset({"look_ahead"})

    async def run(self, task: rc.Task, agents: Agents) -> rc.Trace:
        return await agents["agent"].run(task)
