"""What a sandbox should be like."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator

Network = Literal["none", "open"] | list[str]

_HOST = re.compile(r"(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[0-9a-f:.]+\])(?::\d{1,5})?", re.IGNORECASE | re.ASCII)


def _is_unset(value: object) -> bool:
    """Newer fields are left out of a dump when they are unset, since an older server would refuse them."""
    return value is None


class SandboxSpec(BaseModel):
    """The sandbox that a task asks for. What is left out comes from `[runtime]`, and then from the runtime."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    image: str | None = None
    dockerfile: Path | None = None
    """Built with its own folder as the context."""
    compose: Path | None = None
    """A Compose file. Its service `main` is the sandbox, by default on `image`, and the others start beside it."""
    cpus: float | None = Field(default=None, gt=0)
    memory_mb: int | None = Field(default=None, gt=0)
    processes: int | None = Field(default=None, gt=0)
    disk_mb: int | None = Field(default=None, gt=0)
    gpus: int | None = Field(default=None, gt=0)
    workdir: str | None = None
    user: str | None = None
    """A name or `UID[:GID]`. Commands and file operations run as this user unless they name another."""
    env: dict[str, str] = Field(default_factory=dict)
    network: Network | None = None
    """`none`, `open`, or the hosts that may be reached, such as `example.com`, `*.example.com` or `10.0.0.1:80`."""
    setup_network: Network | None = None
    """A wider policy for `setup` alone."""
    scoring_network: Network | None = None
    """Another policy for the rewards."""
    artifacts: list[str] | None = None
    """Files and folders that are kept with the run when the agent stops. `SERVICE:/PATH` is in a Compose service."""
    artifact_mb: int | None = Field(default=None, gt=0)
    """Their limit, together. By default 1024."""
    diff: bool | None = Field(default=None, exclude_if=_is_unset)
    """Whether to keep what the agent changed in the work folder. By default it is kept if that is a git repository."""
    skills_dir: str | None = Field(default=None, exclude_if=_is_unset)
    """A folder in the sandbox. After set-up, each folder in it is a skill that the agent is offered."""
    reuse_setup: bool | None = Field(default=None, exclude_if=_is_unset)
    """Whether the task's set-up runs once, and its other rollouts start from a snapshot of the sandbox."""
    grader: "SandboxSpec | None" = None
    """Rewards run in a fresh sandbox that gets only the artifacts. It is like the agent's, but for what this sets."""

    # No field, since that would be a key of every runtime's config, and many have `labels` of their own.
    _episode_labels: dict[str, str] = PrivateAttr(default={})

    def episode_labels(self) -> dict[str, str]:
        """For a runtime to put on the container: `rollcage.task` and `rollcage.episode`, where a rollout makes it."""
        return dict(self._episode_labels)

    @field_validator("network", "setup_network", "scoring_network", mode="before")
    @classmethod
    def _hosts(cls, policy: object) -> object:
        if isinstance(policy, str) and policy not in ("none", "open"):
            raise ValueError(f'should be "none", "open" or a list of hosts, such as ["{policy}"].')
        for host in policy if isinstance(policy, list | tuple) else ():
            if not (isinstance(host, str) and _HOST.fullmatch(host)):
                raise ValueError(f"{host!r} should be a host with no scheme or path, such as example.com.")
        return policy


def labelled(spec: SandboxSpec, labels: dict[str, str]) -> SandboxSpec:
    """A copy of the spec that has these `episode_labels`."""
    copy = spec.model_copy()
    copy._episode_labels = labels
    return copy
