"""Tools that share state."""

import re
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Toolset(BaseModel):
    """Its `@tool` methods are the tools, and its fields are one rollout's state, kept in `trace.state`.

    It is named after its class, in snake case, unless it says `class Shop(Toolset, name="store")`.
    """

    model_config = ConfigDict(extra="forbid", protected_namespaces=(), ser_json_bytes="base64")

    __toolset_name__: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__toolset_name__ = (
            name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()
        )
