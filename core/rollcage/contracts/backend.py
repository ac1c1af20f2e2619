"""What every backend has: a typed config, capabilities, and a life as long as the run's."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict


class Register(Protocol):
    """The function that each hook is handed, to register a name."""

    def __call__(
        self, name: str, target: str, *, summary: str = "", listing: str | None = None, internal: bool = False
    ) -> None:
        """`target` is `module:attribute`, imported only when `name` is chosen. `summary` is one line of help.

        For a taskset that stands for many, `listing` is a `module:function` that yields the id and the summary of each,
        for `rollcage tasksets`. It must load none of them.

        An `internal` backend is one that only its own plugin chooses. It is left out of the lists that users see.
        """


class Settings(BaseModel):
    """A table of the config. It is written to `run.json`, so it holds a secret's variable, never the secret."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())


class Backend:
    """A part of a run that config chooses by name. Its table is declared in `Config`, and arrives as `self.config`."""

    Config: ClassVar[type[Settings]] = Settings
    capabilities: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, config: Any) -> None:
        """Does no I/O: backends are also built for `--dry-run`."""
        self.config = config

    def check(self) -> None:
        """Raise `UsageError` if this machine lacks something, such as a key or a program. Uses no network."""

    def secrets(self) -> Sequence[str]:
        """Values to keep out of messages and the run folder."""
        return ()

    async def start(self) -> None:
        """Acquire what all rollouts share. `close` follows even if this fails or is cancelled."""

    async def close(self) -> None:
        """Release it."""
