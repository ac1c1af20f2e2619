"""Function declarations, and the choice among them."""

from typing import Any

from rollcage.records import Json, ToolSpec
from rollcage_gemini.fields import as_extra, from_extra, listed, others, spelled

_DECLARED = ("name", "description", "parameters", "parametersJsonSchema")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_CHOICES = {mode: choice for choice, mode in _MODES.items()} | {"VALIDATED": "auto"}


def read_tools(tools: Any, notes: list[str]) -> list[ToolSpec]:
    specs = []
    for tool in listed(tools):
        fields = spelled(tool, ["functionDeclarations"])
        specs += [_read_declaration(declared) for declared in listed(fields.pop("functionDeclarations", None))]
        notes += [f"the provider's own tool {name} was not carried over" for name in fields]
    return specs


def _read_declaration(declaration: Json) -> ToolSpec:
    fields = spelled(declaration, _DECLARED)
    schema = fields.get("parametersJsonSchema") or _as_json_schema(fields.get("parameters") or {})
    return ToolSpec(
        name=fields["name"],
        description=fields.get("description", ""),
        parameters=schema or {"type": "object", "properties": {}},
        extra=as_extra(others(fields, _DECLARED)),
    )


def _as_json_schema(schema: Json) -> Json:
    """`parameters` is in Google's form of OpenAPI, which has types in capitals, `nullable`, and counts as text."""
    result = spelled(schema, ("anyOf", "propertyOrdering", "additionalProperties", *_COUNTS))
    result.pop("propertyOrdering", None)
    nullable = result.pop("nullable", False)
    if isinstance(result.get("type"), str):
        kind = result["type"].lower()
        result["type"] = [kind, "null"] if nullable else kind
    if "properties" in result:
        result["properties"] = {name: _as_json_schema(inner) for name, inner in result["properties"].items()}
    if "items" in result:
        result["items"] = _as_json_schema(result["items"])
    if "anyOf" in result:
        result["anyOf"] = [_as_json_schema(inner) for inner in result["anyOf"]]
    return result | {name: int(result[name]) for name in _COUNTS if name in result}


def write_tools(tools: list[ToolSpec]) -> list[Json]:
    return [{"functionDeclarations": [_write_declaration(tool) for tool in tools]}]


def _write_declaration(tool: ToolSpec) -> Json:
    fields = {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
    return fields | from_extra(tool.extra)


def read_choice(config: Json, notes: list[str]) -> str | None:
    calling = spelled(config, ["functionCallingConfig"]).get("functionCallingConfig", {})
    names = spelled(calling, ["allowedFunctionNames"]).get("allowedFunctionNames", [])
    choice = _CHOICES.get(calling.get("mode", "").upper())
    if choice == "required" and len(names) == 1:
        return f"tool:{names[0]}"
    if names:
        notes.append("the request's allowedFunctionNames was not carried over")
    return choice


def write_choice(choice: str) -> Json:
    name = choice.partition("tool:")[2]
    calling = {"mode": "ANY", "allowedFunctionNames": [name]} if name else {"mode": _MODES[choice]}
    return {"functionCallingConfig": calling}
