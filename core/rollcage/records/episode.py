"""The record of one attempt at a task by all of its agents: one line of `episodes.jsonl`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from rollcage.records.call import NO_USAGE, Usage
from rollcage.records.codec import Json
from rollcage.records.trace import Failure, Trace


class Outcome(BaseModel):
    """An episode without its bulk, which is all that statistics and resuming need."""

    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)

    id: str
    task_key: str
    rollout: int
    """Counts from 0. A later line with the same task key and rollout supersedes this one."""
    status: Literal["scored", "error", "cancelled"]
    reward: float | None = None
    """Null unless the status is `scored`."""
    error: Failure | None = None
    stop_reason: str | None = None
    rewards: dict[str, float] = Field(default_factory=dict)
    """Each reward before its weight."""
    metrics: dict[str, float] = Field(default_factory=dict)
    usage: Usage = NO_USAGE
    seconds: dict[str, float] = Field(default_factory=dict)
    started: datetime | None = None
    rescoring: Usage | None = None
    """On a line that scoring again has added, the part of `usage` that no earlier line holds."""
    policy_version: int | None = None
    """As the trainer that asked for it said."""

    @property
    def spent(self) -> Usage:
        """What this line adds to the run's total."""
        return self.usage if self.rescoring is None else self.rescoring


class Episode(Outcome):
    task: Json
    traces: list[Trace] = Field(default_factory=list)
