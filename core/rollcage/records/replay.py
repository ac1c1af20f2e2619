"""What an episode is played again from, and the record of how that went."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from rollcage.records.call import NO_USAGE, ToolSpec, Usage
from rollcage.records.message import Frozen
from rollcage.records.nodes import CompactNodes, Node, Repeat
from rollcage.records.trace import Trace, Turn


class Divergence(Frozen):
    """The point at which a replay left its recording."""

    agent: str
    turn: int = Field(ge=0)
    """How many replies that agent's rollout had been given."""
    reason: str

    def __str__(self) -> str:
        whose = "" if self.agent == "agent" else f" of {self.agent}"
        return f"diverged at turn {self.turn}{whose}: {self.reason}"


class Origin(Frozen):
    """The earlier episode whose replies this one was given, and what came of that."""

    kind: Literal["resume", "replay", "fork"]
    episode: str = Field(max_length=128)
    task_key: str
    """The task's key in its taskset."""
    run: str | None = None
    """The folder of that episode, if it is another."""
    turn: int | None = Field(default=None, ge=0)
    """How many replies a fork has kept."""
    replayed: int = 0
    """How many recorded replies are on the traces."""
    differences: int = 0
    """How many tool results and other messages are not as they were. Each trace lists its own."""
    diverged: Divergence | None = None
    """If it is set, a replay or a fork has no reward, and a resumed episode has started afresh."""
    spent: Usage = NO_USAGE
    """What the episode has cost that no earlier line holds."""

    @property
    def fork_key(self) -> str:
        """The task key of a fork's episodes. It makes those from one turn a group of their own."""
        return f"{self.task_key}@{self.episode}:{self.turn}"


class Recording(Frozen):
    """The traces whose replies an episode is given before the model is asked."""

    origin: Origin
    traces: list[Trace] = Field(default_factory=list)

    @model_validator(mode="after")
    def _sound(self) -> Self:
        """One may come from a server's client, and a graph with a cycle would be walked for ever."""
        for number, trace in enumerate(self.traces):
            if not points_backwards(trace.nodes, trace.turns, trace.tools, after=Trace()):
                raise ValueError(f"trace {number} refers to a node, tool or turn that does not come before")
        inherited = sum(turn.inherited for trace in self.traces if trace.training for turn in trace.turns)
        if self.origin.kind == "fork" and inherited != self.origin.turn:  # or they would be trained on
            raise ValueError(f"origin.turn is {self.origin.turn}, but {inherited} turns are marked as inherited")
        return self


def points_backwards(nodes: Sequence[Node], turns: Sequence[Turn], tools: Sequence[ToolSpec], after: Trace) -> bool:
    """Whether these, added to the trace `after`, refer only to nodes, turns and tools that come before them."""
    references: list[tuple[object, int]] = []
    count = len(after.nodes)
    for entry in nodes.entries() if isinstance(nodes, CompactNodes) else nodes:
        references += [(entry.parent, count), (entry.first if isinstance(entry, Repeat) else entry.message, count)]
        count += entry.count if isinstance(entry, Repeat) else 1
    for position, turn in enumerate(turns, len(after.turns)):
        references += [(turn.node, count), (turn.tokens and turn.tokens.extends, position)]
        references += [(tool, len(after.tools) + len(tools)) for tool in turn.tools]
    return all(0 <= target < limit for target, limit in references if isinstance(target, int))
