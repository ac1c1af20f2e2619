"""A function's parameters as a pydantic model, which both documents and checks the arguments."""

import inspect
import typing
from collections.abc import Callable, Container
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, create_model
from pydantic.fields import FieldInfo

M = TypeVar("M", bound=BaseModel)


def parameters_model(function: Callable[..., Any], base: type[M], skip: Container[str] = ()) -> type[M]:
    """Fields go by alias, so a parameter may be called `schema`, `json` or `model_config`."""
    hints = typing.get_type_hints(inspect.unwrap(function), include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in skip:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__name__} must take named parameters only, and {parameter} is not one")
        default = ... if parameter.default is parameter.empty else parameter.default
        kind = hints.get(name, type(default) if isinstance(default, bool | int | float | str) else Any)
        if isinstance(default, FieldInfo):
            kind, default = Annotated[kind, default], ...
        fields[f"field_{name}"] = (
            Annotated[kind, Field(alias=name)] if default is ... else (kind, Field(default, alias=name))
        )
    return create_model(function.__name__, __base__=base, **fields)


def arguments_of(values: BaseModel) -> dict[str, Any]:
    return {name.removeprefix("field_"): value for name, value in vars(values).items()}
