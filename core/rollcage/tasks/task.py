"""One problem, with its set-up, tools and rewards."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from rollcage.records import Message
from rollcage.tasks.marks import check_methods, check_parameters, marked
from rollcage.tasks.schema_tool import SchemaTool
from rollcage.tasks.server import ToolServer
from rollcage.tasks.spec import SandboxSpec
from rollcage.tasks.toolset import Toolset

_IMMUTABLE = {str, int, float, bool, bytes, type(None), SandboxSpec}


class Task(BaseModel):
    """A problem for an agent.

    Subclass it, add fields, and mark methods with `@reward`, `@metric`, `@stop` and `@tool`.
    The names defined here are all that Rollcage will ever reserve. Only the prompts reach the agent.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", protected_namespaces=(), ser_json_bytes="base64", val_json_bytes="base64"
    )

    id: str | None = None
    prompt: str | list[Message]
    system_prompt: str | None = None
    sandbox: SandboxSpec | None = None

    def tools(self) -> Sequence[Callable[..., Any] | SchemaTool | Toolset | ToolServer]:
        """Functions, toolsets and servers to offer beside the task's own `@tool` methods. Called for each rollout."""
        return ()

    # Subclasses choose their own parameters and may be async, so the type is left open.
    def setup(self, *args: Any, **kwargs: Any) -> Any:
        """Runs before the agent starts. It may ask for `sandbox`, `servers`, and `tools` to `add` to."""

    @field_validator("id", mode="before")
    @classmethod
    def _number_as_id(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if taken := {"tools", "setup"} & set(cls.model_fields):
            raise TypeError(f"{cls.__name__} cannot have a field named {taken.pop()!r}: that is a method of Task")
        check_methods(cls)
        if cls.setup is not Task.setup:
            check_parameters(cls.setup, ("sandbox", "servers", "tools"))
        elif misspelt := {"set_up", "setUp"} & vars(cls).keys():
            raise TypeError(f"{cls.__name__}.{misspelt.pop()} would never be called: name it `setup`")
        names = [mark.name for mark in [*marked(cls, "reward").values(), *marked(cls, "group_reward").values()]]
        if len(set(names)) < len(names):
            raise TypeError(f"two rewards of {cls.__name__} have the same name")


def own_copy(task: Task) -> Task:
    """A task is frozen, but its lists, dicts and private attributes are not, and rollouts must not meet in them."""
    twin = task.model_copy()  # always, since set-up may add a private attribute
    if not task.__pydantic_private__ and _IMMUTABLE.issuperset(map(type, vars(task).values())):
        return twin
    for values in (vars(twin), twin.__pydantic_private__ or {}):
        values.update({name: _own_containers(value) for name, value in values.items()})
    return twin


def _own_containers(value: Any) -> Any:
    """Other objects stay shared: a client or an index may be large, or impossible to copy."""
    if type(value) is dict:
        return {key: _own_containers(item) for key, item in value.items()}
    if type(value) is list:
        return [_own_containers(item) for item in value]
    return value.copy() if isinstance(value, set | dict | list | bytearray) else value
