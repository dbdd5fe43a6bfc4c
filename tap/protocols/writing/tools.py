"""Tool definitions. `strict` is written outright when they cross over, because its default differs."""

from collections.abc import Iterable
from typing import Any

from tapdiff.tap.model import Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.writing.translation import Translation, fields_of, nested, present

CLIENT_TOOLS = ("function", "custom")
_SEARCH_OPTIONS = ("search_context_size", "user_location")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_NOT_STRICT = ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "patternProperties")


def write_chat_tools(tools: Iterable[Tool], job: Translation) -> wire.Object:
    """The request's fields that hold them."""
    body: wire.Object = {}
    names: set[str | None] = set()
    for tool in tools:
        if tool.kind.startswith("web_search") and (job.crosses or tool.path == "web_search_options"):
            options = job.carry(tool.extra, tool.path, _SEARCH_OPTIONS)
            if location := wire.mapping(options.get("user_location")):
                options["user_location"] = nested({"type": "approximate"} | location)
            body["web_search_options"] = options
        elif tool.kind not in CLIENT_TOOLS and (job.crosses or not tool.verbatim):
            job.lacks(tool.path, f"{tool.kind} tool")
        elif tool.kind not in CLIENT_TOOLS:
            body.setdefault("tools", []).append(fields_of(tool.verbatim))
        elif job.crosses and tool.name in names:
            job.lose(tool.path, "an earlier tool has this name, and Chat takes each name once")
        else:
            names.add(tool.name)
            if tool.namespace:
                job.lacks(tool.path.rpartition(".")[0], "namespaces, so its tools stand alone")
            flat = _flat(tool, job)
            if wire.mapping(flat.get("format")).get("type") == "grammar":
                flat["format"] = nested(flat["format"])
            body.setdefault("tools", []).append(nested(flat))
    return body


def write_responses_tools(tools: Iterable[Tool], job: Translation) -> list[wire.Object]:
    written: list[wire.Object] = []
    namespaces: dict[str, list[wire.Object]] = {}
    for tool in tools:
        if tool.path.startswith("input"):
            continue  # the item that brought it still holds it
        if tool.path == "web_search_options":
            written.append({"type": tool.kind} | job.carry(tool.extra, tool.path, _SEARCH_OPTIONS))
        elif tool.kind not in CLIENT_TOOLS and job.crosses:
            job.lacks(tool.path, f"known equivalent of the {tool.kind} tool")
        elif tool.namespace is not None:
            if tool.namespace not in namespaces:
                head = {"type": "namespace", "name": tool.namespace} | fields_of(tool.verbatim)
                written.append(head | {"tools": namespaces.setdefault(tool.namespace, [])})
            namespaces[tool.namespace].append(_flat(tool, job))
        else:
            written.append(fields_of(tool.verbatim) or _flat(tool, job))
    return written


def _flat(tool: Tool, job: Translation) -> wire.Object:
    flat = present(type=tool.kind, description=tool.description)
    flat = {"type": tool.kind} | present(**{"server_label" if tool.kind == "mcp" else "name": tool.name}) | flat
    if tool.kind == "function":
        parameters = None if tool.parameters is None else wire.parse(tool.parameters)
        fields = {"parameters": parameters, "strict": _strict(tool, parameters, job)}
        flat |= fields if job.target == "responses" else present(**fields)
    return flat | job.carry(tool.extra, tool.path, ("format",))


def _strict(tool: Tool, parameters: Any, job: Translation) -> bool | None:
    if tool.strict is not None or not job.crosses:
        return tool.strict
    if job.source == "chat":
        return False
    if parameters and not is_strict_schema(parameters):
        job.lose(f"{tool.path}.strict", "Responses may tighten this schema to make it strict, which Chat does not")
        return False
    return bool(parameters)


def is_strict_schema(schema: Any) -> bool:
    """Whether strict mode takes it as it stands: every object is closed, and requires all its properties."""
    waiting = [schema]
    while waiting:
        node = wire.mapping(waiting.pop())
        kind = node.get("type")
        if any(key in node for key in _NOT_STRICT) or not node.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
            return False
        if "object" in (kind, *wire.sequence(kind)):
            required = wire.sequence(node.get("required"))
            optional = any(name not in required for name in wire.mapping(node.get("properties")))
            if optional or node.get("additionalProperties") is not False:
                return False
        waiting += [child for key in _SCHEMA_MAPS for child in wire.mapping(node.get(key)).values()]
        waiting += wire.sequence(node.get("anyOf"))
        waiting += [node["items"]] if "items" in node else []
    return True
