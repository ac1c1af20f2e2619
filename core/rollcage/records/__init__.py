"""What Rollcage writes down: messages, model calls, traces and episodes. Plain data, in no provider's format."""

from rollcage.records.call import (
    Finish,
    Native,
    PerToken,
    Reply,
    Request,
    Sampling,
    Session,
    Span,
    Tokens,
    ToolSpec,
    Usage,
)
from rollcage.records.codec import Json, dumps, loads
from rollcage.records.episode import Episode, Outcome
from rollcage.records.evidence import Evidence, EvidenceKind
from rollcage.records.fields import field_values, task_fields
from rollcage.records.job import Job
from rollcage.records.message import Extra, Image, Message, Opaque, Part, Reasoning, Text, ToolCall
from rollcage.records.nodes import Node
from rollcage.records.policy import PolicyUpdate
from rollcage.records.replay import Divergence, Origin, Recording
from rollcage.records.spreadsheet import spreadsheet_cell
from rollcage.records.trace import Artifact, Difference, Failure, Phase, Score, ToolTime, Trace, Turn

__all__ = [
    "Artifact",
    "Difference",
    "Divergence",
    "Episode",
    "Evidence",
    "EvidenceKind",
    "Extra",
    "Failure",
    "Finish",
    "Image",
    "Job",
    "Json",
    "Message",
    "Native",
    "Node",
    "Opaque",
    "Origin",
    "Outcome",
    "Part",
    "PerToken",
    "Phase",
    "PolicyUpdate",
    "Reasoning",
    "Recording",
    "Reply",
    "Request",
    "Sampling",
    "Score",
    "Session",
    "Span",
    "Text",
    "Tokens",
    "ToolCall",
    "ToolSpec",
    "ToolTime",
    "Trace",
    "Turn",
    "Usage",
    "dumps",
    "field_values",
    "loads",
    "spreadsheet_cell",
    "task_fields",
]
