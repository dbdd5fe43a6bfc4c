"""How much a change to a JSON Schema matters."""

from typing import Any

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.gateway.grading.trace import Difference, at
from tapdiff.tap.protocols import wire

_MEANINGLESS = ("$schema", "$id", "$comment", "title", "strict")
_ADVISORY = ("description", "examples", "default")
_SETS = ("required", "enum", "type")
_DEFINITIONS = ("$defs", "definitions")
_NAME_HOLDERS = ("properties", *_DEFINITIONS)
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def schema_severity(difference: Difference) -> Severity | None:
    """None where the schema allows the same values and tells the model the same."""
    keys, source, target, reordered = difference
    if reordered:
        return "warning"
    is_name = len(keys) > 1 and keys[-2] in _NAME_HOLDERS and keys[-3:-2] != ("properties",)
    keyword = keys[-1] if keys and not is_name else None
    if keyword in _MEANINGLESS:
        return None
    if keyword in _SETS and type(source) is type(target) is list and set(map(repr, source)) == set(map(repr, target)):
        return None
    if keyword in ("required", "properties") and not source and not target:
        return None
    if not keys and not any(type(side) is dict and side.get("properties") for side in (source, target)):
        return None  # two ways to say that a tool takes no arguments
    if source is None and (keyword, target) == ("type", "object"):
        return None
    return "warning" if keyword in (*_ADVISORY, "additionalProperties") else "error"


def equivalent(source: Any, target: Any) -> bool:
    """Whether two schemas say the same, once references are followed and a choice of types is written one way."""
    pending, seen = [(source, target)], set()
    while pending:
        one, another = pending.pop()
        if (id(one), id(another)) in seen:
            continue
        seen.add((id(one), id(another)))
        if type(one) is type(another) is list and len(one) == len(another):
            pending += zip(one, another, strict=True)
        elif type(one) is type(another) is dict:
            mine, theirs = _plain(one, source), _plain(another, target)
            if mine.keys() != theirs.keys():
                return False
            for key, value in mine.items():
                names, others = (list(wire.mapping(side[key])) for side in (mine, theirs))
                if key == "properties" and names and names == others:
                    pending += zip(value.values(), theirs[key].values(), strict=True)
                elif key in _SUBSCHEMAS:
                    pending.append((value, theirs[key]))
                elif value != theirs[key] or names != others or "$ref" in f"{key} {value}":
                    return False  # or may, behind a reference that was not followed
        elif one != another:
            return False
    return True


def _plain(node: wire.Object, root: Any) -> wire.Object:
    if (reference := wire.text(node.get("$ref")) or "").startswith("#"):
        found = at(root, tuple(reference.split("/")[1:]))
        node = wire.mapping(found) | {key: value for key, value in node.items() if key != "$ref" or not found}
    plain = {key: value for key, value in node.items() if key not in (*_MEANINGLESS, *_DEFINITIONS)}
    choices = [wire.mapping(choice) for choice in wire.sequence(plain.get("anyOf"))]
    if choices and "type" not in plain and all(choice.keys() == {"type"} for choice in choices):
        plain["type"] = [choice["type"] for choice in plain.pop("anyOf")]
    if "const" in plain and "enum" not in plain:
        plain["enum"] = [plain.pop("const")]
    if plain.get("additionalProperties") is True:
        del plain["additionalProperties"]
    return plain | {key: set(map(repr, wire.sequence(plain[key]) or [plain[key]])) for key in _SETS if key in plain}
