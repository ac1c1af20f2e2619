"""The tables of a config. Those that choose a backend stay open here, and the backend's own config checks them."""

import re
from operator import not_
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator

from rollcage.contracts import Settings
from rollcage.records import Json, Sampling

MIX = "mix"  # the `taskset.id` in the stored config of a mix


def _no_secrets(sampling: Sampling) -> Sampling:
    for key in filter(re.compile(r"api.?key|secret|password|authorization", re.IGNORECASE).search, sampling.extra):
        raise ValueError(f"extra.{key} would be stored with the run. Use --api-key-env, or model.headers.")
    return sampling


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _mix_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", name):
        raise ValueError("a taskset's name in a mix has only letters, digits, - and _.")
    return name


MixName = Annotated[str, AfterValidator(_mix_name)]
StoredSampling = Annotated[Sampling, AfterValidator(_no_secrets)]
Texts = Annotated[list[str], BeforeValidator(_as_list)]


class Choice(Settings):
    """A table that chooses a backend by its `type`. Its other keys are that backend's."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def settings(self) -> Json:
        return self.model_extra or {}


class Limits(Settings):
    """The limits of each rollout. An agent that meets one is stopped and scored."""

    turns: int = Field(default=500, gt=0)
    tokens: int | None = Field(default=None, gt=0)
    seconds: float | None = Field(default=None, gt=0)
    cost: float | None = Field(default=None, gt=0)
    time_multiplier: float = Field(default=1.0, gt=0, le=1000, exclude_if=lambda factor: factor == 1)
    """Scales `seconds`, and the time limits that a task sets for itself."""


class Budget(Settings):
    """The limits of the whole run, resumes included. An episode that one cuts short is cancelled."""

    tokens: int | None = Field(default=None, gt=0)
    seconds: float | None = Field(default=None, gt=0)
    cost: float | None = Field(default=None, gt=0)


class Deadlines(Settings):
    """Seconds that each wait on the outside may take."""

    provision: float = Field(default=3600, gt=0)
    setup: float = Field(default=1800, gt=0)
    tool: float = Field(default=1800, gt=0)
    scoring: float = Field(default=1800, gt=0)
    stall: float = Field(default=600, gt=0)
    """For the next piece of a streamed reply that has begun."""
    outage: float = Field(default=600, ge=0)
    """For a model server or a sandbox engine that has worked and is now down."""


class RunSettings(Settings):
    """The `[run]` table: how many episodes, in what order, and where they are stored."""

    tasks: int | None = Field(default=None, gt=0)
    rollouts: int = Field(default=1, gt=0)
    concurrency: int = Field(default=32, gt=0)
    look_ahead: int | None = Field(default=None, ge=0, le=1000, exclude_if=lambda count: count is None)
    """How many further episodes get their sandboxes and agents ready. By default up to 4, and no paid sandbox."""
    shuffle: int | None = Field(default=None, strict=True)
    """The seed. Without one, tasks keep their order."""
    only: Texts = Field(default_factory=list, exclude_if=not_)
    """Patterns for tasks' keys, with `*`, `?` and `[...]`. A task must match one."""
    where: Texts = Field(default_factory=list, exclude_if=not_)
    """Conditions as `FIELD=VALUE`. A task must have one of the values that are given for each field."""
    failed_in: Path | None = Field(default=None, exclude_if=not_)
    """An earlier run. The tasks that have failed in it are put in `keys` when this run begins."""
    keys: list[str] = Field(default_factory=list, exclude_if=not_)
    """The exact keys of the tasks to play."""
    passing: float = 1.0
    """The reward that counts as a pass in pass@k."""
    output: Path | None = None

    @field_validator("where")
    @classmethod
    def _conditions(cls, conditions: list[str]) -> list[str]:
        for condition in conditions:
            if not re.match(r"[^=]*[^=!<>\s]\s*=(?!=)", condition):
                raise ValueError(f"a condition is FIELD=VALUE, as in level=hard, not {condition!r}.")
        return conditions


class ReplaySettings(Settings):
    """The `[replay]` table: when an episode may be played from recorded replies."""

    resume: bool = True
    """Whether an episode that was cut short goes on from its recorded replies. If not, it starts afresh."""
    allow_effects: bool = False
    """Whether recorded replies may run commands and tools again that no sandbox confines."""
    offline: bool = False
    """Start no model, and need no key. An episode that asks for more than was recorded has then diverged."""


class AgentSettings(Settings):
    """A further agent. A table that is left out is the top level's, but its harness is `chat`."""

    model: Json | None = None
    sampling: StoredSampling | None = None
    """By default the top level's if the model is, and otherwise none."""
    harness: Choice = Choice(type="chat")
    runtime: Json | None = None
    limits: Limits | None = None
    budget: Budget = Budget()
    """Its own part of the run's, in tokens and cost."""
    training: bool = False

    @field_validator("budget")
    @classmethod
    def _timeless(cls, budget: Budget) -> Budget:
        if budget.seconds:
            raise ValueError("an agent's budget is in tokens and cost. For time, use its limits.seconds.")
        return budget


class MixSettings(Settings):
    """One taskset of a mix. Its tables lie over those of the top level."""

    weight: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    """Its share of the tasks that are drawn, relative to the other weights."""
    taskset: Json
    sampling: Json | None = None
    harness: Json | None = None
    env: Json | None = None
    agents: Json | None = None
    runtime: Json | None = None
    tools: Json | None = None
    reward: Json | None = None
    limits: Json | None = None
    deadlines: Json | None = None

    @classmethod
    def overrides(cls) -> set[str]:
        """The top level's tables that a taskset may have its own of."""
        return cls.model_fields.keys() - {"weight", "taskset"}

    def tables(self) -> Json:
        return {name: table for name, table in self if name != "weight" and table is not None}


class Config(Settings):
    """A run's whole config."""

    taskset: Json = Field(default_factory=dict)
    mix: dict[MixName, MixSettings] = Field(default_factory=dict, max_length=1000, exclude_if=not_)
    """Several tasksets by name, in place of one."""
    model: Json = Field(default_factory=dict)
    sampling: StoredSampling = Sampling()
    harness: Choice = Choice(type="chat")
    env: Choice = Choice(type="single")
    agents: dict[str, AgentSettings] = Field(default_factory=dict)
    runtime: Json = Field(default_factory=dict)
    tools: dict[str, Json] = Field(default_factory=dict)
    reward: Choice | None = None
    executor: Choice | None = None
    observers: dict[str, Json] = Field(default_factory=dict)
    limits: Limits = Limits()
    budget: Budget = Budget()
    deadlines: Deadlines = Deadlines()
    replay: ReplaySettings = ReplaySettings()
    run: RunSettings = RunSettings()
