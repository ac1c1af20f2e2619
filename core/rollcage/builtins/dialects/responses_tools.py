"""The Responses dialect's namespaced and free-form tools, as the plain functions that every dialect has."""

import hashlib
from collections.abc import Iterator, Sequence

from rollcage.builtins.dialects.fields import as_text, keep, kept, new_id
from rollcage.records import Json, ToolCall, ToolSpec, loads

NAME = "responses"
SHAPE = "responses.shape"  # in a tool's `extra`: how a call to it must be spelled

_LONGEST_NAME = 64
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def read_tools(tools: Sequence[Json], notes: list[str], namespace: str | None = None) -> Iterator[ToolSpec]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from read_tools(tool["tools"], notes, tool["name"])
        elif tool["type"] in ("function", "custom"):
            yield _read_tool(tool, namespace)
        else:
            notes.append(f"the provider's own tool {tool['type']} was not carried over")


def _read_tool(tool: Json, namespace: str | None) -> ToolSpec:
    free_form, description = tool["type"] == "custom", tool.get("description") or ""
    if grammar := (tool.get("format") or {}).get("definition"):
        description += f"\n\nThe input must follow this grammar:\n{grammar}"
    extra = keep(NAME, tool, ("type", "name", "description", "parameters", "format")) or {}
    if namespace or free_form:
        extra[SHAPE] = {"name": tool["name"], "namespace": namespace, "free_form": free_form}
    return ToolSpec(
        name=_flat(tool["name"], namespace),
        description=description,
        parameters=_ONE_STRING if free_form else tool.get("parameters") or {"type": "object", "properties": {}},
        extra=extra or None,
    )


def _flat(name: str, namespace: str | None) -> str:
    flat = f"{namespace.removesuffix('__')}__{name}" if namespace else name
    if len(flat) <= _LONGEST_NAME:
        return flat
    return f"{flat[: _LONGEST_NAME - 9]}_{hashlib.sha256(flat.encode()).hexdigest()[:8]}"


def write_tool(tool: ToolSpec) -> Json:
    # Strict is the API's default, and would make every optional parameter required.
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": False}
    return {"type": "function", **fields, **kept(NAME, tool.extra)}


def read_call(item: Json) -> ToolCall:
    return ToolCall(
        id=item.get("call_id") or item.get("id") or new_id("call"),
        name=_flat(item["name"], item.get("namespace")),
        arguments=as_text({"input": item["input"]} if "input" in item else item.get("arguments")),
        extra=keep(NAME, item, ("type", "call_id", "name", "namespace", "arguments", "input", "status")),
    )


def write_call(call: ToolCall, tools: Sequence[ToolSpec]) -> Json:
    shape = next((kept(SHAPE, tool.extra) for tool in tools if tool.name == call.name), {})
    item = {"call_id": call.id, "name": shape.get("name", call.name), **kept(NAME, call.extra)}
    if shape.get("namespace"):
        item["namespace"] = shape["namespace"]
    if not shape.get("free_form"):
        return {"type": "function_call", **item, "arguments": call.arguments or "{}"}
    try:
        text = as_text(loads(call.arguments)["input"])
    except (LookupError, TypeError, ValueError):
        text = call.arguments
    return {"type": "custom_tool_call", **item, "input": text}
