"""Where two JSON values differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tapdiff.analysis.findings.finding import ABSENT
from tapdiff.tap.protocols import wire

MISSING: Any = object()

_UNORDERED = ("required", "enum", "type")  # in a schema
_NAMED_MEMBERS = ("properties", "$defs", "definitions")
_ANNOTATIONS = ("$schema", "title", "$comment")
_DEEPEST = 64


class Change(NamedTuple):
    path: str
    before: Any
    after: Any

    def shown(self, side: int) -> str:
        value = (self.before, self.after)[side]
        return ABSENT if value is MISSING else wire.to_json(value)


def changes(before: Any, after: Any, path: str = "", depth: int = 0) -> Iterator[Change]:
    if depth < _DEEPEST and type(before) is dict and type(after) is dict:
        for key in before | after:
            yield from changes(before.get(key, MISSING), after.get(key, MISSING), f"{path}.{key}", depth + 1)
    elif depth < _DEEPEST and type(before) is list and type(after) is list and len(before) == len(after):
        for index, (one, another) in enumerate(zip(before, after, strict=True)):
            yield from changes(one, another, f"{path}[{index}]", depth + 1)
    elif before != after or (type(before) is bool) != (type(after) is bool):
        yield Change(path, before, after)


def plain_schema(schema: Any, depth: int = 0) -> Any:
    """A schema less its spelling: the order of sets, empty keywords, and the labels that generators add."""
    if depth > _DEEPEST or type(schema) not in (dict, list):
        return schema
    if type(schema) is list:
        return [plain_schema(member, depth + 1) for member in schema]
    plain: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _ANNOTATIONS or (key in ("required", "properties", "description") and not value):
            continue
        if key in _NAMED_MEMBERS and type(value) is dict:
            plain[key] = {name: plain_schema(member, depth + 1) for name, member in value.items()}
        elif key in _UNORDERED and type(value) is list:
            plain[key] = sorted(value, key=wire.to_json)
        else:
            plain[key] = value if key in ("default", "const", "examples") else plain_schema(value, depth + 1)
    return plain


def strict_schema(schema: Any, depth: int = 0) -> Any:
    """A plain schema as strict mode takes it: objects are closed, and what was optional is required but may be null."""
    if depth > _DEEPEST or type(schema) is not dict:
        return schema
    strict = schema | ({"items": strict_schema(schema["items"], depth + 1)} if "items" in schema else {})
    if properties := wire.mapping(schema.get("properties")):
        strict |= {"required": sorted(properties, key=wire.to_json), "properties": {}}
    for name, member in properties.items():
        kind = None if name in wire.sequence(schema.get("required")) else wire.text(wire.mapping(member).get("type"))
        nullable = member | {"type": sorted([kind, "null"])} if kind else member
        strict["properties"][name] = strict_schema(nullable, depth + 1)
    return strict | ({"additionalProperties": False} if properties or schema.get("type") == "object" else {})


def optional_properties(schema: Any, depth: int = 0) -> Iterator[str]:
    fields = wire.mapping(schema) if depth < _DEEPEST else {}
    properties = wire.mapping(fields.get("properties"))
    yield from (name for name in properties if name not in wire.sequence(fields.get("required")))
    for member in (*properties.values(), *wire.mapping(fields.get("$defs")).values(), fields.get("items")):
        if member:
            yield from optional_properties(member, depth + 1)
