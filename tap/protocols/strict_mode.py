"""Which JSON Schemas OpenAI's strict mode accepts."""

from typing import Any

from tapdiff.tap.protocols import wire

_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_NOT_STRICT = ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "patternProperties")


def fits_strict_mode(schema: Any) -> bool:
    """Return whether strict mode takes it unchanged: every object is closed, and requires all its properties."""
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
