"""Tool definitions, nested as on Chat or flat as on Responses."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.model import Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.content import unwrapped

_FIELDS = {"type": wire.TEXT, "name": wire.TEXT, "description": wire.TEXT, "parameters": wire.ANY, "strict": (bool,)}
_LABELLED_FIELDS = _FIELDS | {"server_label": wire.TEXT}
_NAMESPACE_FIELDS = {"type": wire.TEXT, "name": wire.TEXT, "tools": wire.LIST}


@wire.Remembering
def read_tools(tools: Any, path: str) -> tuple[Tool, ...]:
    return tuple(_each_tool(tools, path))


def _each_tool(tools: Any, path: str) -> Iterator[Tool]:
    for index, tool in enumerate(wire.sequence(tools)):
        if _is_namespace(tool):
            for inner_index, inner in enumerate(wire.sequence(tool.get("tools"))):
                yield _read_tool(inner, f"{path}[{index}].tools[{inner_index}]", wire.text(tool.get("name")))
        else:
            yield _read_tool(tool, f"{path}[{index}]")


def unread_in_tools(tools: Any, path: str) -> wire.Object:
    """Return, by path, what `read_tools` leaves: a value that is no list, and each namespace's own fields."""
    if type(tools) is not list:
        return {path: tools}
    return {
        f"{path}[{index}].{key}": value
        for index, tool in enumerate(tools)
        if _is_namespace(tool)
        for key, value in wire.unread(tool, _NAMESPACE_FIELDS if tool.get("tools") else {}).items()
    }


def _is_namespace(tool: Any) -> bool:
    return type(tool) is dict and tool.get("type") == "namespace"


def _read_tool(tool: Any, path: str, namespace: str | None = None) -> Tool:
    if type(tool) is not dict:
        return Tool("function", path, namespace=namespace, extra=wire.extra({"value": tool}, {}))
    wrapper = "function" if tool.get("function") else "custom"
    fields = unwrapped(tool, wrapper)
    if type(fields.get("format")) is dict:
        fields = fields | {"format": unwrapped(fields["format"], "grammar")}
    name, parameters, strict = wire.text(fields.get("name")), fields.get("parameters"), fields.get("strict")
    return Tool(
        wire.text(tool.get("type")) or "function",
        path,
        name=name or wire.text(fields.get("server_label")),
        description=wire.text(fields.get("description")),
        parameters=None if parameters is None else wire.to_json(parameters),
        strict=strict if type(strict) is bool else None,
        nested=bool(wire.mapping(tool.get(wrapper))),
        namespace=namespace,
        extra=wire.extra(fields, _FIELDS if name else _LABELLED_FIELDS),
    )
