"""What happens during an episode, as small typed records. The journal and observers get the same ones.

An episode's events come in order. A later release may add kinds of event, and fields to each.
"""

import functools
from dataclasses import dataclass

from pydantic import TypeAdapter

from rollcage.records import Failure, Json, Origin, Phase, ToolCall, ToolSpec, ToolTime, Turn, Usage, dumps, loads
from rollcage.records.nodes import GainedNodes, as_stored

__all__ = [
    "EpisodeBegan",
    "EpisodeEnded",
    "Event",
    "StepBegan",
    "StepEnded",
    "ToolCallBegan",
    "ToolCallEnded",
    "TurnBegan",
    "TurnEnded",
]


@dataclass
class Event:
    """Something that happened in an episode."""

    episode: str
    """The episode's id."""
    time: float
    """Unix time, on the machine that played it."""


@dataclass
class EpisodeBegan(Event):
    """The start of an episode. It comes again, with the same id, if a worker is lost or a resumed episode diverges."""

    task_key: str
    task_digest: str | None
    rollout: int
    """Which of the task's episodes this is, from 0."""
    task: Json
    origin: Origin | None = None
    """What it is resumed, replayed or forked from."""


@dataclass
class EpisodeEnded(Event):
    """The end of an episode, however it came about."""

    status: str
    reward: float | None
    error: Failure | None
    usage: Usage


@dataclass
class StepBegan(Event):
    """The start of one of a rollout's four steps."""

    trace: int
    """Which of the episode's rollouts this is, as a position in `episode.traces`."""
    agent: str
    step: Phase
    training: bool = True


@dataclass
class StepEnded(Event):
    """The end of a step, with the rollout's error if it has one by now."""

    trace: int
    step: Phase
    error: Failure | None


@dataclass
class TurnBegan(Event):
    """A request to the model. One that fails, or is refused at a limit, has no `TurnEnded`."""

    trace: int
    nodes: GainedNodes
    """What the trace's `nodes` have gained since the last event, such as tool results."""


@dataclass
class TurnEnded(Event):
    """A reply of the model, now on the trace."""

    trace: int
    nodes: GainedNodes
    tools: list[ToolSpec]
    """What the trace's `tools` have gained."""
    turn: Turn


@dataclass
class ToolCallBegan(Event):
    """A call of a tool that Rollcage runs or relays. An agent's own tools show only in its turns."""

    trace: int
    call: ToolCall


@dataclass
class ToolCallEnded(Event):
    """The end of such a call. Its result is among the nodes of the next `TurnBegan`."""

    trace: int
    call: ToolTime


def encode(event: Event) -> bytes:
    """The event as a line of JSON, whose `type` is the name of its class."""
    fields = {"type": type(event).__name__, **vars(event)}
    if "nodes" in fields:
        fields["nodes"] = as_stored(fields["nodes"])
    return dumps(fields) + b"\n"


def decode(line: bytes) -> Event:
    """Raises `ValueError` for a line that is not a whole event."""
    fields = loads(line)
    if not isinstance(fields, dict) or fields.get("type") not in __all__:
        raise ValueError("not an event")
    return _adapter(fields["type"]).validate_python(fields)


@functools.cache
def _adapter(name: str) -> TypeAdapter[Event]:
    return TypeAdapter(globals()[name])
