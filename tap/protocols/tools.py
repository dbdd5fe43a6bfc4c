"""Tool definitions, nested as on Chat or flat as on Responses."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.model import Tool
from tapdiff.tap.protocols import wire

_FIELDS = {"type", "name", "description", "parameters", "strict", "function", "custom", "server_label"}


def read_tools(tools: Any, path: str) -> Iterator[Tool]:
    for index, tool in enumerate(map(wire.mapping, wire.sequence(tools))):
        at = f"{path}[{index}]"
        if tool.get("type") == "namespace":
            for inner_index, inner in enumerate(wire.sequence(tool.get("tools"))):
                yield read_tool(wire.mapping(inner), f"{at}.tools[{inner_index}]", wire.text(tool.get("name")))
        else:
            yield read_tool(tool, at)


def read_tool(tool: wire.Object, path: str, namespace: str | None = None) -> Tool:
    inner = wire.mapping(tool.get("function") or tool.get("custom"))
    fields = tool | inner
    if grammar := wire.mapping(wire.mapping(fields.get("format")).get("grammar")):
        fields["format"] = {"type": "grammar", **grammar}
    parameters, strict = fields.get("parameters"), fields.get("strict")
    return Tool(
        wire.text(tool.get("type")) or "function",
        path,
        name=wire.text(fields.get("name")) or wire.text(fields.get("server_label")),
        description=wire.text(fields.get("description")),
        parameters=None if parameters is None else wire.to_json(parameters),
        strict=strict if type(strict) is bool else None,
        nested=bool(inner),
        namespace=namespace,
        extra=wire.extra(fields, _FIELDS),
    )


def read_web_search_options(options: wire.Object) -> Tool:
    if location := wire.mapping(options.get("user_location")):
        options = options | {"user_location": {"type": "approximate", **wire.mapping(location.get("approximate"))}}
    return Tool("web_search", "web_search_options", extra=wire.extra(options, ()))
